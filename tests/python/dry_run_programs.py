"""Runs the functions named on the command line, and prints what they return as JSON.

Those up to `peaks` run in real and in dry runs. The others state what a dry run does.
"""

import gc
import json
import os
import sys
import tempfile
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn

import softnpu
import torch_npu
from helpers import captured, held_stream

LARGE = (1024, 1024)


def language_model(kind):
    import transformers

    sizes = {"vocab_size": 2048, "hidden_size": 512, "num_hidden_layers": 2}
    sizes |= {"intermediate_size": 768, "num_attention_heads": 8, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    with torch.device("npu"):
        return transformers.AutoModelForCausalLM.from_config(config)


def train(model, loss_of):
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        loss_of(model).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        optimiser.zero_grad()


def train_language_model(model):
    tokens = torch.randint(2048, (4, 160), device="npu")
    train(model, lambda model: model(tokens, labels=tokens).loss)


def generate(kind, do_sample):
    prompt = torch.randint(2048, (2, 400), device="npu")
    options = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": do_sample}
    assert language_model(kind).eval().generate(prompt, **options).shape == (2, 403)


def convolutional(training):
    layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout()]
    layers += [nn.Conv2d(32, 64, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    model, images = nn.Sequential(*layers).npu(), torch.randn(8, 3, 64, 64, device="npu")
    if not training:
        return model.eval()(images).argmax(1).tolist()
    labels = torch.randint(10, (8,), device="npu")
    return train(model, lambda model: nn.functional.cross_entropy(model(images), labels))


def peak_of(job):
    gc.collect()
    torch.npu.empty_cache()
    torch.npu.reset_peak_memory_stats()
    job()
    return torch.npu.max_memory_allocated(), torch.npu.max_memory_reserved()


def sharded_peak():
    from torch.distributed.fsdp import fully_shard

    join()
    model = language_model("llama")
    for module in (*model.model.layers, model):
        fully_shard(module)
    peak = peak_of(lambda: train_language_model(model))
    dist.barrier()
    return peak


def peaks():
    jobs = {
        "Llama generates": lambda: generate("llama", do_sample=True),
        "Llama trains": lambda: train_language_model(language_model("llama")),
        "Mixtral generates": lambda: generate("mixtral", do_sample=False),
        "Mixtral trains": lambda: train_language_model(language_model("mixtral")),
        "CNN classifies": lambda: convolutional(training=False),
        "CNN trains": lambda: convolutional(training=True),
    }
    return {name: peak_of(job) for name, job in jobs.items()}


def skipped(*sizes, dtype=None):
    """A tensor of any size whose values were not computed."""
    count = torch.Size(sizes).numel()
    return torch.ones(max(count, 1 << 21), dtype=dtype, device="npu")[:count].view(sizes)


def is_made_up(tensor):
    """Each call copies from a line of its own, since a line warns only once."""
    is_made_up.calls = getattr(is_made_up, "calls", 0) + 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        eval(compile("tensor.cpu()", f"copy{is_made_up.calls}.py", "eval"), {"tensor": tensor})
    return any("Its values mean nothing" in str(each.message) for each in caught)


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")


def the_chips_memory_is_free_for_the_host():
    assert torch.npu.mem_get_info()[1] == 64 << 30
    before = resident_bytes()
    weights = torch.randn(1 << 17, 1 << 16, device="npu")
    quantised = weights.to(torch.int8)
    assert (weights[:4] @ weights.T).shape == (4, 1 << 17)
    assert quantised[-1, -1].item() == 0
    assert resident_bytes() - before < 100 << 20
    with pytest.raises(torch.OutOfMemoryError, match="largest holders"):
        weights.clone()


def small_and_integer_work_is_right():
    small = torch.randn(64, 64)
    torch.testing.assert_close((small.npu() @ small.npu()).cpu(), small @ small)
    assert torch.arange(1 << 22, device="npu").sum().item() == (1 << 21) * ((1 << 22) - 1)
    mask = torch.ones(4096, 4096, dtype=torch.bool, device="npu").tril()
    assert mask.sum().item() == 4096 * 4097 // 2
    assert not is_made_up(mask)


def skipped_results_are_zeros_in_used_memory():
    before, used, after = torch.arange(3 << 20, device="npu").split([3, (3 << 20) - 6, 3])
    used.view(torch.float32).fill_(1)
    assert not used.any()
    assert (before.tolist(), after[0].item()) == ([0, 1, 2], (3 << 20) - 3)


def made_up_data_is_followed():
    small = torch.ones(4, device="npu")
    assert not is_made_up(small)
    assert is_made_up(small + skipped(4))
    assert is_made_up(small.add_(skipped(4)).mul_(2))
    assert not is_made_up(small[:2].copy_(torch.ones(2)))
    assert is_made_up(small[2:])
    assert not is_made_up(small.zero_())
    with held_stream():
        earlier = torch.ones(4, device="npu") + skipped(4)
        address = earlier.data_ptr()
        del earlier
        later = [torch.ones(4, device="npu") for _ in range(2)]
    assert address in [each.data_ptr() for each in later]
    assert not any(map(is_made_up, later))


def made_up_numbers_trip_no_check():
    zeros = skipped(3, 5)
    assert (zeros / zeros + zeros.log()).isfinite().all()
    assert torch.multinomial(zeros, 1).tolist() == [[0]] * 3
    with pytest.raises(RuntimeError, match=r"out of range|out of bounds"):
        torch.ones(3, device="npu")[torch.tensor([7], device="npu")].cpu()
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        skipped(*LARGE) @ skipped(3, 1 << 20)


def made_up_indices_are_valid():
    for tokens in (16, 1 << 16):
        scores = skipped(tokens, 8)
        for experts in (
            scores.topk(2).indices,
            scores.T.topk(2, dim=0).indices.T,
            torch_npu.npu_moe_gating_top_k_softmax(scores, k=2)[1].long(),
        ):
            assert (experts[:, 0] != experts[:, 1]).all()
            assert experts.flatten().bincount().tolist() == [tokens // 4] * 8
    order = skipped(1 << 20).argsort()
    assert torch.equal(order.sort().values, torch.arange(1 << 20, device="npu"))


def masks_give_true_shapes():
    before = resident_bytes()
    table = torch.randn(64, 8, 1 << 22, device="npu")
    mask = torch.arange(64 * 8, device="npu").view(64, 8) % 4 == 0
    assert table[mask].shape == (128, 1 << 22)
    assert table[:, mask[0]].shape == (64, 2, 1 << 22)
    table[mask] = table[0, 0]
    assert resident_bytes() - before < 100 << 20
    with pytest.raises(IndexError, match="shape of the mask"):
        table[0, :, : 1 << 17][mask]


def graphs_replay():
    tokens, table = torch.zeros(4, dtype=torch.long, device="npu"), skipped(*LARGE)
    graph, (following, rows) = captured(lambda: (tokens + 1, table[tokens]))
    tokens.fill_(6)
    graph.replay()
    assert following.tolist() == [7] * 4
    assert is_made_up(rows)


def own_kernels_are_skipped_by_size():
    ran = []
    for size in (4, 1 << 20):
        tensor = torch.empty(size, device="npu")
        softnpu.launch("own", lambda out: ran.append(out.numel()), reads=[], writes=[tensor])
    torch.npu.synchronize()
    assert ran == [4]


def many_small_tensors_stay_within_the_budget():
    before = resident_bytes()
    held = [torch.ones(1 << 18, device="npu") for _ in range(1500)]
    assert resident_bytes() - before < 1 << 30
    assert is_made_up(held[-1])
    del held
    assert not is_made_up(torch.ones(1 << 18, device="npu"))


def races_are_found():
    tensor = skipped(*LARGE)
    with torch.npu.stream(torch.npu.Stream()):
        tensor.mul_(2)
    with pytest.raises(RuntimeError, match="race"):
        torch.npu.synchronize()


def disjoint_rows_are_no_race():
    cache, row = skipped(*LARGE), skipped(1, 1024)
    places = torch.arange(2, device="npu").split(1)
    torch.npu.synchronize()
    for place in places:
        with torch.npu.stream(torch.npu.Stream()):
            cache.index_copy_(0, place, row)
    torch.npu.synchronize()


def join(backend="hccl"):
    if not dist.is_initialized():
        torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group(backend, os.environ.get("TEST_STORE"), **place_in_world())
    return dist.get_rank(), dist.get_world_size()


def place_in_world():
    return {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}


def real_ranks_skip_together():
    rank, _ = join()
    total = torch.tensor([rank + 1.0], device="npu")
    dist.all_reduce(total)
    assert total.item() == 3
    # What rank 0 gathers is too large to compute, and what rank 1 sends is not.
    parts = [torch.empty(size, device="npu") for size in (1 << 20, 4)]
    dist.all_to_all(
        [parts[rank].new_empty(size) for size in ((1 << 20, 4), (4, 4))[rank]],
        parts if rank == 0 else [parts[1], parts[1]],
    )
    torch.npu.synchronize()
    with pytest.raises(RuntimeError, match="rank 0 called"):
        (dist.all_reduce if rank else lambda large: dist.broadcast(large, 0))(skipped(*LARGE))
        torch.npu.synchronize()


def peers_are_twins():
    rank, size = join("cpu:gloo,npu:hccl")
    for device in ("npu", "cpu"):
        own = torch.arange(size, device=device)
        total, most, gathered = own.clone(), own.clone(), own.new_empty(size, size)
        dist.all_reduce(total)
        dist.all_reduce(most, dist.ReduceOp.MAX, async_op=True).get_future().wait()
        dist.all_gather_into_tensor(gathered.view(-1), own)
        assert (total.tolist(), most.tolist()) == ((own * size).tolist(), own.tolist())
        assert gathered.tolist() == [own.tolist()] * size
        exchanged, part = torch.empty_like(own), own.new_empty(1)
        dist.all_to_all_single(exchanged, own)
        dist.reduce_scatter_tensor(part, own)
        assert (exchanged.tolist(), part.item()) == ([rank] * size, rank * size)
    received = torch.ones(4, device="npu")
    dist.recv(received, (rank + 1) % size)
    assert is_made_up(received)
    with pytest.raises(RuntimeError, match="world size"):
        dist.all_gather_into_tensor(skipped(*LARGE), skipped(*LARGE))


def objects_and_subgroups():
    rank, size = join()
    for group in (None, dist.new_group(backend="gloo")):
        objects, names = [{"seed": 1}], [None] * size
        dist.all_gather_object(names, "host", group)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            dist.broadcast_object_list(objects, 0, group)
        assert (objects, names) == ([{"seed": 1}], ["host"] * size)
        assert any("does not exist" in str(each.message) for each in caught) == (rank != 0)
        dist.barrier(group)
    dist.monitored_barrier(group)
    pair, _ = dist.new_subgroups(2)
    one = torch.ones(1, device="npu")
    dist.all_reduce(one, group=pair)
    assert one.item() == 2


def parallel_training():
    from torch.distributed import checkpoint
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import parallel

    rank, size = join()

    def layers():
        with torch.device("npu"):
            return nn.Sequential(nn.Linear(4096, 8192), nn.GELU(), nn.Linear(8192, 4096))

    def loss_of(model):
        return model(torch.randn(512, 4096, device="npu")).sum()

    train(nn.parallel.DistributedDataParallel(layers()), loss_of)
    mesh = init_device_mesh("npu", (size // 4, 4), mesh_dim_names=("data", "tensor"))
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    model = parallel.parallelize_module(layers(), mesh["tensor"], plan)
    train(fully_shard(model, mesh=mesh["data"]), loss_of)
    assert model[0].weight.to_local().shape == (8192 // size, 4096)
    if rank == 0:  # Only the coordinator learns the plan for a checkpoint.
        with tempfile.TemporaryDirectory() as folder:
            checkpoint.save(model.state_dict(), checkpoint_id=folder)
            assert "__0_0.distcp" in os.listdir(folder)


if __name__ == "__main__":
    torch.manual_seed(0)
    print(json.dumps([globals()[name]() for name in sys.argv[1:]]))
