"""Every way to save, copy or share the storage of a tensor in a private format."""

import collections
import copy
import io
import pickle
import pickletools
import zipfile
from pathlib import Path

import pytest
import torch

from helpers import needs_torch
from torch_npu import Format, get_npu_format, npu_format_cast
from torch_npu.utils import storage

pytestmark = pytest.mark.usefixtures("internal_formats")


def counting(shape, dtype=torch.float16):
    return (torch.arange(torch.Size(shape).numel()) % 101).view(shape).to(dtype)


def saved(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    file.seek(0)
    return file


def saved_legacy(value):
    return saved(value, _use_new_zipfile_serialization=False)


CASES = [
    (Format.FRACTAL_NZ, (32, 48)),
    (Format.FRACTAL_NZ, (2, 5, 19)),
    (Format.NC1HWC0, (2, 19, 3, 5)),
    (Format.NDHWC, (2, 3, 4, 5, 6)),
]
ROUND_TRIPS = {
    "zip": lambda value: torch.load(saved(value)),
    "legacy": lambda value: torch.load(saved_legacy(value)),
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "deepcopy": copy.deepcopy,
    "copy": lambda value: [copy.copy(tensor) for tensor in value],
}


@pytest.mark.parametrize(("layout", "shape"), CASES)
@pytest.mark.parametrize("way", ROUND_TRIPS)
def test_round_trips_keep_values_and_format(way, layout, shape):
    host = counting(shape)
    tensor = npu_format_cast(host.npu(), layout)
    row, whole = ROUND_TRIPS[way](ROUND_TRIPS[way]([tensor[1], tensor]))
    assert get_npu_format(whole) is layout
    assert torch.equal(whole.cpu(), host)
    assert torch.equal(row.cpu(), host[1])


@pytest.mark.parametrize(("layout", "shape"), CASES)
@pytest.mark.parametrize("save", [saved, saved_legacy])
@pytest.mark.parametrize("device", ["cpu", "npu:1"])
def test_files_load_on_other_devices(save, device, layout, shape):
    host = counting(shape)
    loaded = torch.load(save(npu_format_cast(host.npu(), layout)), map_location=device)
    assert loaded.device == torch.device(device)
    assert torch.equal(loaded.cpu(), host)


@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
@pytest.mark.parametrize(
    "move",
    [
        lambda one: one.cpu(),
        lambda one: one.to(device=torch.device("npu:1")),
        lambda one: torch.UntypedStorage(one.nbytes(), device="npu").copy_(one),
        lambda one: torch.load(saved(one)).untyped(),
        copy.copy,
    ],
)
def test_a_storage_alone_keeps_its_logical_bytes(move):
    host = counting((5, 19))
    moved = move(npu_format_cast(host.npu(), Format.FRACTAL_NZ).untyped_storage())
    tensor = torch.empty(0, dtype=host.dtype, device=moved.device).set_(moved, 0, host.shape)
    assert torch.equal(tensor.cpu(), host)


def test_a_lazy_clone_keeps_its_values():
    host = counting((5, 19))
    tensor = npu_format_cast(host.npu(), Format.FRACTAL_NZ)
    clone = tensor[1:]._lazy_clone()
    tensor.zero_()
    assert torch.equal(clone.cpu(), host[1:])


@pytest.mark.parametrize(
    "share",
    [
        lambda tensor: torch.utils.dlpack.to_dlpack(tensor),
        lambda tensor: tensor.untyped_storage()[2:8],
        pytest.param(
            lambda tensor: (
                tensor.new_empty(0).untyped_storage()._swap_data_ptr_(tensor.untyped_storage())
            ),
            marks=needs_torch("2.13", "_swap_data_ptr_"),
        ),
    ],
)
def test_sharing_by_address_is_refused(share):
    share(counting((5, 19)).npu())
    with pytest.raises(RuntimeError, match="private format"):
        share(npu_format_cast(counting((5, 19)).npu(), Format.FRACTAL_NZ))


@pytest.mark.parametrize("name", ["zip.pt", "legacy.pt", "pickle.pkl"])
def test_files_of_the_first_release_open(name):
    """Release 4ddbfe6 wrote these files, from the tensors below."""
    path = Path(__file__).with_name("checkpoints") / name
    loaded = pickle.loads(path.read_bytes()) if name == "pickle.pkl" else torch.load(path)
    expected = {
        "row": (counting((5, 19))[3], Format.FRACTAL_NZ),
        "nz": (counting((5, 19)), Format.FRACTAL_NZ),
        "nz_int8": (counting((3, 33), torch.int8), Format.FRACTAL_NZ),
        "nc1hwc0": (counting((1, 3, 2, 2), torch.float32), Format.NC1HWC0),
    }
    assert loaded.keys() == expected.keys()
    for key, (values, layout) in expected.items():
        assert torch.equal(loaded[key].cpu(), values), key
        assert get_npu_format(loaded[key]) is layout


def test_a_saved_tensor_has_the_notes_that_upstream_reads():
    file = saved(npu_format_cast(counting((20, 24)).npu(), Format.FRACTAL_NZ))
    with zipfile.ZipFile(file) as archive:
        pickled = archive.read("archive/data.pkl")
    assert {word for _, word, _ in pickletools.genops(pickled) if isinstance(word, str)} >= {
        "base_sizes_/20/24/",
        "base_strides_/24/1/",
        "storage_sizes_/20/24/",
        "origin_format_/ND",
        "npu_format_/FRACTAL_NZ",
    }


def with_metadata_replaced(file, old, new):
    old, new = (len(text).to_bytes(4, "little") + text.encode() for text in (old, new))
    assert old in file.getvalue()
    with zipfile.ZipFile(file) as source, zipfile.ZipFile(damaged := io.BytesIO(), "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    damaged.seek(0)
    return damaged


BAD_SIZES = ["", "400", "20/19", "20/33", "20/-20", "20/x", f"0/{2**62}", f"{2**40}/{2**40}"]
BAD_TILES = ["", "2", "0/16", "3/16", "2/0", "2/24", "4/16", f"2/{2**59}", f"2/{2**70}"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("base_sizes_/20/20/", f"base_sizes_/{sizes}") for sizes in BAD_SIZES),
        *(("softnpu_tile_/2/16", f"softnpu_tile_/{tile}") for tile in BAD_TILES),
        *(("npu_format_/FRACTAL_NZ", f"npu_format_/{name}") for name in ["NZ", "NDC1HWC0"]),
    ],
)
def test_a_damaged_layout_is_an_error(old, new):
    host = counting((20, 20))
    file = saved(npu_format_cast(host.npu(), Format.FRACTAL_NZ))
    with pytest.raises(RuntimeError, match=r"layout is damaged|unknown format|cannot convert"):
        torch.load(with_metadata_replaced(file, old, new))
    assert torch.equal(torch.load(with_metadata_replaced(file, old, new), "cpu"), host)


class SavedByOldTorchNpu:
    def __init__(self, values, layout):
        self.values, self.layout = values, layout

    def __reduce__(self):
        view = self.values._typed_storage(), 0, self.values.shape, self.values.stride()
        return storage._rebuild_npu_tensor, (*view, False, collections.OrderedDict(), self.layout)


@pytest.mark.parametrize(("stored", "layout"), [(29, Format.FRACTAL_NZ), (True, Format.ND)])
def test_files_of_torch_npu_before_2_1_open(stored, layout):
    host = counting((5, 19))
    file = saved(SavedByOldTorchNpu(host, stored))
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert loaded.is_npu and get_npu_format(loaded) is layout and torch.equal(loaded.cpu(), host)
    assert torch.equal(torch.load(file, map_location="cpu"), host)
