"""A kernel written in Python, as a PyTorch operator that streams, graphs and the checker see."""

import torch

import softnpu
import torch_npu


@torch.library.custom_op("example::softcap", mutates_args=(), device_types="npu")
def softcap(x: torch.Tensor, cap: float) -> torch.Tensor:
    # Check arguments and allocate results here, on the caller's thread.
    if cap <= 0:
        raise ValueError(f"cap must be positive, but is {cap}")
    out = torch.empty_like(x)

    # Compute here. These parameters hide the device tensors, which a body must not use.
    def body(x: torch.Tensor, out: torch.Tensor) -> None:
        out.copy_(torch.tanh(x.float() / cap) * cap)

    softnpu.launch("example::softcap", body, reads=[x], writes=[out])
    return out


@softcap.register_fake
def _(x: torch.Tensor, cap: float) -> torch.Tensor:
    return torch.empty_like(x)


if __name__ == "__main__":
    x = torch.zeros(3, device="npu")
    graph = torch_npu.npu.NPUGraph()
    with torch_npu.npu.graph(graph):
        y = softcap(x, 30.0)
    x.copy_(torch.tensor([-1000.0, 0.0, 1000.0]))
    graph.replay()
    print(y.tolist())
