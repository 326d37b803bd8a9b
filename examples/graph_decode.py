"""A decode loop as Ascend engines run it: one capture, then a replay and an update a step."""

import torch

import torch_npu
from torch_npu import npu

BATCH, HEADS, HEAD_SIZE, STEPS = 2, 4, 64, 16


def main() -> None:
    torch.manual_seed(0)
    width = HEADS * HEAD_SIZE
    weights = (torch.randn(3 * width, width) / width**0.5).to("npu", torch.float16)
    state = torch.randn(BATCH, 1, width).to("npu", torch.float16)
    keys, values = torch.zeros(2, BATCH, STEPS, width).to("npu", torch.float16)
    position = torch.zeros(1, dtype=torch.int64, device="npu")

    def step(length: int) -> torch.Tensor:
        query, key, value = torch.nn.functional.linear(state, weights).chunk(3, -1)
        keys.index_copy_(1, position, key)
        values.index_copy_(1, position, value)
        attended: torch.Tensor = torch_npu.npu_fused_infer_attention_score(
            query,
            keys,
            values,
            num_heads=HEADS,
            scale=HEAD_SIZE**-0.5,
            actual_seq_lengths_kv=[length] * BATCH,
        )[0]
        return torch.tanh(state + attended)

    # The position lives on the device, so a replay sees it change. The length is a host argument,
    # which only an update can change.
    graph = npu.NPUGraph()
    with npu.graph(graph, auto_dispatch_capture=True):
        next_state = step(1)

    for length in range(1, STEPS + 1):
        graph.replay()
        graph.update(cpu_update_input=[{"actual_seq_lengths_kv": [length] * BATCH}])
        npu.synchronize()
        assert torch.equal(next_state, step(length))
        state.copy_(next_state)
        position.add_(1)
    print(f"{STEPS} replays, each equal to an eager step.")


if __name__ == "__main__":
    main()
