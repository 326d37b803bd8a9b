"""The cross-entropy losses, against PyTorch's in float64."""

import pytest
import torch
import torch.nn.functional as F

import torch_npu
from formulas import FLOATS, assert_matches, check, check_gradients, ints, randn

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_cross_entropy_loss(reduction, smoothing):
    target, weight = ints(3, 8, 0, 3, 5, dtype=torch.int64), torch.rand(9)
    options = {"reduction": reduction, "ignore_index": 8, "label_smoothing": smoothing}

    def operator(x, target, weight):
        return torch_npu.npu_cross_entropy_loss(x, target, weight.detach(), **options)[:2]

    def formula(x, target, weight):
        return F.cross_entropy(x, target, weight.detach(), **options).view(-1), x.log_softmax(1)

    for dtype in FLOATS:
        check(operator, formula, randn(5, 9, dtype=dtype), target, weight)
    check_gradients(
        lambda x, target: operator(x, target, weight.npu())[0],
        lambda x, target: formula(x, target, weight.double())[0],
        torch.randn(5, 9),
        target,
    )


def test_cross_entropy_loss_in_several_blocks():
    x, target = torch.randn(70, 1 << 17), torch.randint(1 << 17, (70,))
    target[40] = -100
    check_gradients(
        lambda x, target: torch_npu.npu_cross_entropy_loss(x, target, reduction="none")[0],
        lambda x, target: F.cross_entropy(x, target, reduction="none"),
        x,
        target,
    )


@pytest.mark.parametrize("keeps_logits", [False, True])
def test_two_shares_of_a_vocabulary_give_the_whole_loss(keeps_logits):
    # Their products are exact in float16, so the rounding of the logits adds no error.
    x, weight = (torch.randint(-4, 5, (rows, 16)).half() / 4 for rows in (11, 256))
    target, grad = torch.randint(256, (11,)), torch.randn(11)
    target[:2] = ints(127, 128)
    leaves = [one.double().requires_grad_() for one in (x, weight)]
    expected = F.cross_entropy(leaves[0] @ leaves[1].T, target, reduction="none")
    expected.backward(grad.double())

    x, shares = x.npu(), weight.npu().split(128)
    local = [
        torch_npu.npu_fused_linear_online_max_sum(
            x, share, target.npu(), at, at + 127, keeps_logits
        )
        for at, share in zip((0, 128), shares, strict=True)
    ]
    highest = torch.maximum(local[0][0], local[1][0])
    sums = sum(part[1] * (part[0] - highest).exp() for part in local)
    own_highest = torch.where(target.npu() < 128, local[0][0], local[1][0])
    predicted = local[0][2] + local[1][2] + own_highest - highest
    gradients = []
    for share, (*_, mask, words, logits) in zip(shares, local, strict=True):
        loss, softmax = torch_npu.npu_fused_cross_entropy_loss_with_max_sum(
            highest, sums, predicted, vocab_parallel_logits=logits
        )
        assert_matches(loss, expected.detach())
        assert (softmax is not None) == keeps_logits
        gradients.append(
            torch_npu.npu_fused_linear_cross_entropy_loss_with_max_sum_backward(
                grad.npu(), x, share, mask, words, 0.0, highest, sums, softmax
            )
        )
    of_x, of_weight = zip(*gradients, strict=True)
    assert_matches(sum(of_x), leaves[0].grad, roundings=3)
    assert_matches(torch.cat(of_weight), leaves[1].grad)
