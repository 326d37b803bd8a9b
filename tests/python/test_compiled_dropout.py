"""A compiled backward must use the dropout mask that its forward used."""

import pytest
import torch
import torch.nn.functional as F

import torch_npu

pytestmark = pytest.mark.filterwarnings("ignore:softnpu. torch.compile")


def fusion(version):
    operator = getattr(torch_npu, f"npu_fusion_attention{version}")
    return lambda q, k, v: operator(q, k, v, 1, "BNSD", keep_prob=0.5)[0]


ATTENTIONS = {version or "_v1": fusion(version) for version in ("", "_v2", "_v3")}
ATTENTIONS["sdpa"] = lambda q, k, v: F.scaled_dot_product_attention(q, k, v, dropout_p=0.5)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("backend", ["aot_eager", "npugraphs"])
@pytest.mark.parametrize("attend", ATTENTIONS.values(), ids=ATTENTIONS)
def test_each_call_has_its_own_mask_and_its_gradient(attend, backend):
    def twice(q, k, v):
        return attend(q, k, v), attend(q, k, v)

    compiled, seen = torch.compile(twice, backend=backend, fullgraph=True), []
    q, k, upstream = torch.randn(3, 1, 1, 16, 16).npu()
    for _ in range(3):
        # With the identity for values, the result is the probabilities after dropout.
        v = torch.eye(16)[None, None].npu().requires_grad_()
        first, second = compiled(q, k, v)
        seen += [first.detach().cpu().double(), second.detach().cpu().double()]
        (first + 2 * second).backward(upstream)
        expected = (seen[-2] + 2 * seen[-1]).mT @ upstream.cpu().double()
        torch.testing.assert_close(v.grad.cpu().double(), expected, rtol=1e-4, atol=1e-4)
    assert len({(weights == 0).numpy().tobytes() for weights in seen}) == 6


def test_a_compiled_integer_seed_cannot_feed_the_gradient():
    def forward(x):
        return torch_npu.npu_fusion_attention(x, x, x, 1, "BNSD", keep_prob=0.5)

    x = torch.randn(1, 1, 4, 16).npu()
    out, maxima, sums, _, seed, offset, _ = torch.compile(forward, backend="aot_eager")(x)
    saved = {"attention_in": out, "softmax_max": maxima, "softmax_sum": sums}
    with pytest.raises(RuntimeError, match="compiled forward cannot return its seed"):
        torch_npu.npu_fusion_attention_grad(
            x, x, x, x, 1, "BNSD", keep_prob=0.5, seed=seed, offset=offset, **saved
        )
