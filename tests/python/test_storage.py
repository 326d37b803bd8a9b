import copy
import io

import pytest
import torch

from helpers import run_python

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")

NAMES = {
    torch.int8: "Char", torch.int16: "Short", torch.int32: "Int", torch.int64: "Long",
    torch.uint8: "Byte", torch.bool: "Bool", torch.float16: "Half", torch.float32: "Float",
    torch.float64: "Double", torch.bfloat16: "BFloat16",
}  # fmt: skip


@pytest.fixture(params=list(NAMES), ids=str)
def host(request):
    return torch.tensor([3, 0, 1, 7, 0, 2]).to(request.param)


def test_typed_storage_describes_itself(host):
    tensor = host.npu(1)
    storage = tensor.storage()
    assert (storage.dtype, storage.device, storage.get_device()) == (host.dtype, tensor.device, 1)
    assert (storage.size(), storage.element_size(), storage.nbytes()) == (
        6,
        host.itemsize,
        host.nbytes,
    )
    assert storage.data_ptr() == storage.untyped().data_ptr() == tensor.data_ptr()
    assert storage.tolist() == host.tolist()
    assert storage.pickle_storage_type() == f"{NAMES[host.dtype]}Storage"
    assert storage.type() == f"torch_npu.npu.{NAMES[host.dtype]}Storage"


def test_untyped_storage_describes_itself(host):
    storage = host.npu().untyped_storage()
    assert (storage.size(), storage.nbytes(), storage.element_size()) == (
        host.nbytes,
        host.nbytes,
        1,
    )
    assert storage.tolist() == host.untyped_storage().tolist()
    assert (storage.new().size(), storage.new().device) == (0, storage.device)
    assert storage.type() == "torch.storage.UntypedStorage"


@pytest.mark.parametrize("kind", ["storage", "untyped_storage"])
def test_moving_and_copying(host, kind):
    on_host = getattr(host, kind)()
    storage = on_host.npu()
    clone = storage.clone()
    assert storage.device.type == clone.device.type == "npu"
    assert storage.cpu().tolist() == on_host.tolist()
    storage.fill_(1)
    assert storage.tolist() == [1] * on_host.size()
    assert clone.tolist() == storage.copy_(on_host).tolist() == on_host.tolist()
    assert storage.fill_(0).copy_(clone).tolist() == on_host.tolist()


@pytest.mark.filterwarnings("ignore:Device do not support double")
@pytest.mark.parametrize(
    "cast",
    [
        "bool",
        "byte",
        "char",
        "short",
        "int",
        "long",
        "half",
        "bfloat16",
        "float",
        "double",
        "complex_float",
        "complex_double",
    ],
)
def test_casts(host, cast):
    expected, actual = (getattr(tensor.storage(), cast)() for tensor in (host, host.npu()))
    narrowed = cast == "double" and host.dtype != torch.float64
    assert actual.dtype == (torch.float32 if narrowed else expected.dtype)
    assert (actual.device.type, actual.tolist()) == ("npu", expected.tolist())


@pytest.mark.filterwarnings("ignore:The argument .device.")
def test_pinning(host):
    storage = host.storage()
    pinned = storage.pin_memory("npu")
    assert pinned.is_pinned("npu")
    assert pinned.tolist() == host.tolist()
    assert not storage.is_pinned("npu")
    assert not host.npu().storage().is_pinned("npu")


def test_resizing_keeps_the_prefix_and_moves(host):
    storage = host.npu().storage()
    for size in (9, 4):
        address = storage.data_ptr()
        storage.resize_(size)
        assert storage.size() == size
        assert storage.data_ptr() != address
        assert storage.tolist()[:4] == host.tolist()[:4]
    storage.resize_(0)
    assert (storage.size(), storage.data_ptr()) == (0, 0)
    storage.resize_(3)
    assert storage.fill_(1).tolist() == [1, 1, 1]


def test_a_tensor_whose_storage_was_freed_is_refused():
    tensor = torch.ones(1000).npu()
    tensor.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        tensor + 1


def test_sharing_changes_nothing(host):
    for storage in (host.npu().storage(), host.npu().untyped_storage()):
        address = storage.data_ptr()
        assert storage.share_memory_().data_ptr() == address
        assert not storage.is_shared()


def test_mps_raises_as_on_the_cpu():
    with pytest.raises(RuntimeError) as on_cpu:
        torch.ones(2).untyped_storage().mps()
    with pytest.raises(RuntimeError) as on_device:
        torch.ones(2).npu().untyped_storage().mps()
    assert str(on_device.value) == str(on_cpu.value)


def test_legacy_types(host):
    name, tensor = NAMES[host.dtype], host.npu()
    for suffix, device_side, host_side in [
        ("Tensor", tensor, host),
        ("Storage", tensor.storage(), host.storage()),
    ]:
        kind = getattr(torch.npu, name + suffix)
        assert isinstance(device_side, kind)
        assert not isinstance(host_side, kind)
    assert isinstance(tensor, torch.npu.FloatTensor) == (host.dtype == torch.float32)


def test_only_a_dtype_cast_narrows_float64():
    run_python(
        """
        import torch, warnings
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert torch.ones(2).npu().double().dtype == torch.float32
            assert torch.ones(2).npu().to(torch.float64).dtype == torch.float32
        assert ["double" in str(warning.message) for warning in caught] == [True]
        assert torch.ones(2).double().npu().dtype == torch.float64
        assert torch.ones(2).npu().to("npu", torch.float64).dtype == torch.float64
        """
    )


def test_deepcopy_and_checkpoints_keep_views(host):
    tensor = host.npu(1)
    file = io.BytesIO()
    torch.save([tensor, tensor[2::2]], file)

    def load(**options):
        return torch.load(io.BytesIO(file.getvalue()), **options)

    for device, (whole, view) in [
        ("npu:1", copy.deepcopy([tensor, tensor[2::2]])),
        ("npu:1", load()),
        ("cpu", load(map_location="cpu")),
        ("npu:0", load(map_location={"npu:1": "npu:0"})),
    ]:
        assert (str(whole.device), whole.tolist()) == (device, host.tolist())
        assert view.data_ptr() == whole[2:].data_ptr() != tensor[2:].data_ptr()
