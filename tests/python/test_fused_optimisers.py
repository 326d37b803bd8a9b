import copy
import math
import warnings

import pytest
import torch

import torch_npu
from torch_npu import optim
from torch_npu.utils import get_part_combined_tensor, is_combined_tensor_valid, npu_combine_tensors

SHAPES = [(3, 40), (7,), (2, 3, 5)]
STEPS = 6


def problem():
    """Starting weights and each step's gradients, in float64."""
    start = [torch.randn(shape).double() * 2 for shape in SHAPES]
    return start, [[torch.randn(shape).double() for shape in SHAPES] for _ in range(STEPS)]


def on_device(tensors):
    return [tensor.float().npu() for tensor in tensors]


def train(optimiser, gradients):
    weights = optimiser.param_groups[0]["params"]
    for step in gradients:
        for weight, gradient in zip(weights, step, strict=True):
            if weight.grad is None:
                weight.grad = torch.empty_like(weight)
            weight.grad.copy_(gradient)
        optimiser.step()
    return weights


def assert_trained_alike(ours, expected):
    ours = [weight.cpu().double() for weight in ours]
    torch.testing.assert_close(ours, expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.8, "dampening": 0.3}),
        ("SGD", {"momentum": 0.8, "nesterov": True}),
        ("Adam", {"eps": 0.1}),
        ("Adam", {"amsgrad": True, "betas": (0.7, 0.5)}),
        ("AdamW", {"amsgrad": True, "betas": (0.7, 0.5), "eps": 0.1}),
        ("Adadelta", {"rho": 0.7, "eps": 0.1}),
        ("RMSprop", {"eps": 0.1}),
        ("RMSprop", {"alpha": 0.8, "momentum": 0.6, "centered": True}),
    ],
    ids=str,
)
def test_those_that_pytorch_has(name, options):
    start, gradients = problem()
    options = options | {"lr": 0.1, "weight_decay": 0.2}
    ours = train(getattr(optim, f"NpuFused{name}")(on_device(start), **options), gradients)
    assert_trained_alike(ours, train(getattr(torch.optim, name)(start, **options), gradients))


def running_mean(values, decay, start=0):
    """The exponential mean of a history, written as its sum."""
    terms = (decay**age * value for age, value in enumerate(reversed(values)))
    return (1 - decay) * sum(terms) + decay ** len(values) * start


def moments(history):
    return running_mean(history, 0.9), running_mean([one**2 for one in history], 0.999)


def follow(formula, start, gradients):
    """Applies `formula(weight, gradients so far)` to each weight at each step."""
    results = []
    for weight, history in zip(start, zip(*gradients, strict=True), strict=True):
        for step in range(len(history)):
            weight = formula(weight, history[: step + 1])
        results.append(weight)
    return results


def clipped(gradients, limit):
    norms = [torch.cat([one.flatten() for one in step]).norm() for step in gradients]
    return [
        [one * min(1, limit / norm) for one in step]
        for step, norm in zip(gradients, norms, strict=True)
    ]


@pytest.mark.filterwarnings("ignore:With use_global_grad_norm")
@pytest.mark.parametrize(("adam", "clips"), [(False, False), (True, False), (False, True)])
def test_lamb(adam, clips):
    def formula(weight, history):
        mean, square = moments(history)
        step = mean / (square.sqrt() + 0.01) + 0.2 * weight
        trust = 1 if adam or not weight.any() else min(weight.norm(), 10) / step.norm()
        return weight - 0.1 * trust * step

    start, gradients = problem()
    start[1].zero_()
    options = {"eps": 0.01, "weight_decay": 0.2, "adam": adam, "use_global_grad_norm": clips}
    ours = train(copy.deepcopy(optim.NpuFusedLamb(on_device(start), 0.1, **options)), gradients)
    assert_trained_alike(ours, follow(formula, start, clipped(gradients, 1 if clips else math.inf)))


@pytest.mark.filterwarnings("ignore:With warmup_cosine")
@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ("constant", [1, 1, 1, 1]),
        ("linear", [1, 5 / 6, 4 / 6, 3 / 6]),
        ("poly", [math.sqrt(left / 8) for left in (6, 5, 4, 3)]),
        ("cosine", [math.cos(math.pi * done / 16) ** 2 for done in (2, 3, 4, 5)]),
    ],
)
def test_bert_adam(schedule, shares):
    def formula(weight, history):
        mean, square = moments(history)
        rate = 0.1 * [0, 0.5, *shares][len(history) - 1]
        return weight - rate * (mean / (square.sqrt() + 0.01) + 0.01 * weight)

    start, gradients = problem()
    optimiser = optim.NpuFusedBertAdam(on_device(start), 0.1, 0.25, 8, f"warmup_{schedule}", e=0.01)
    assert_trained_alike(train(optimiser, gradients), follow(formula, start, clipped(gradients, 1)))


@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_adamp(nesterov, rows):
    """The gradient is orthogonal to each of `rows` parts of the weight."""

    def without_radial_part(vector, weight):
        if not rows:
            return vector
        vector, radius = vector.view(rows, -1), weight.view(rows, -1)
        along = (vector * radius).sum(1, True) / radius.square().sum(1, True)
        return (vector - along * radius).view_as(weight)

    weight, history = torch.randn(3, 40).double(), []
    options = {"weight_decay": 0.5, "wd_ratio": 0.3, "nesterov": nesterov}
    optimiser = optim.NpuFusedAdamP(on_device([weight]), 0.1, **options)
    for count in range(1, STEPS):
        tilt = weight * torch.tensor([[3], [0], [1]])
        history.append(without_radial_part(torch.randn(3, 40) + tilt, weight))
        mean, square = moments(history)
        mean = 0.9 * mean + 0.1 * history[-1] if nesterov else mean
        step = mean / (1 - 0.9**count) / (square / (1 - 0.999**count)).sqrt()
        weight = weight * (0.985 if rows else 0.95) - 0.1 * without_radial_part(step, weight)
        assert_trained_alike(train(optimiser, [history[-1:]]), [weight])


@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("decoupled", [False, True])
@pytest.mark.parametrize(("momentum", "inside"), [(0, True), (0.6, True), (0.6, False)])
def test_tensorflows_rmsprop(centered, decoupled, momentum, inside):
    weight, history, velocity = torch.randn(9).double(), [], 0
    options = (0.8, 0.01, 0.1, momentum, centered, decoupled, inside)
    optimiser = optim.NpuFusedRMSpropTF(on_device([weight]), 1, *options)
    for rate in (0.3, 0.1, 0.2):
        optimiser.param_groups[0]["lr"] = rate
        gradient = torch.randn(9).double()
        history.append(gradient if decoupled else gradient + 0.1 * weight)
        variance = running_mean([one**2 for one in history], 0.8, start=1)
        variance -= running_mean(history, 0.8) ** 2 * centered
        step = history[-1] / (variance + 0.01).sqrt()
        velocity = momentum * velocity + (rate if inside else 1) * step
        weight = weight * (0.9 if decoupled else 1) - (1 if inside else rate) * velocity
        assert_trained_alike(train(optimiser, [[gradient]]), [weight])


def test_adamw_resumes_from_the_state_of_pytorchs_fused_optimiser():
    start, gradients = problem()
    earlier = torch.optim.AdamW(on_device(start), 0.1, fused=True)
    resumed = optim.NpuFusedAdamW(train(earlier, gradients[:3]))
    resumed.load_state_dict(earlier.state_dict())
    expected = train(torch.optim.AdamW(start, 0.1), gradients)
    assert_trained_alike(train(resumed, gradients[3:]), expected)


def test_parameters_that_the_chip_refuses():
    weight = torch.ones(2, dtype=torch.bfloat16).npu()
    weight.grad = weight.clone()
    with pytest.raises(TypeError, match="either float32 or float16"):
        optim.NpuFusedSGD([weight], 0.5).step()
    with pytest.warns(match="either float32 or float16"):
        optim.NpuFusedAdamW([weight], 0.5, weight_decay=0).step()
    assert weight.tolist() == pytest.approx([0.5, 0.5], abs=0.01)
    with pytest.raises(ValueError, match="Invalid learning rate"):
        optim.NpuFusedAdam([weight], -1)


def test_gradients_that_the_chip_would_lose_give_a_warning():
    model = torch.nn.Linear(2, 2).npu()
    optimiser = optim.NpuFusedSGD(model.parameters(), 0.1)

    def closure():
        model(torch.ones(2).npu()).sum().backward()

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(2):
            optimiser.zero_grad()
            optimiser.step(closure)
    model.zero_grad()
    with pytest.warns(match="train wrongly"):
        optimiser.step(closure)


@pytest.mark.parametrize(("norm_type", "norm"), [(2, 13), (1, 19), (math.inf, 12)])
def test_clipping_acts_on_the_combined_gradients(norm_type, norm):
    weights = [torch.ones(1, dtype=dtype).npu() for dtype in (torch.float, torch.half, torch.float)]
    for weight, slope in zip(weights, (3, -12, 4), strict=True):
        weight.grad = weight * slope
    optimiser = optim.NpuFusedSGD(weights, 1)
    slopes, values = optimiser.get_combined_grads(), optimiser.get_combined_params()
    assert optimiser.clip_grad_norm_fused_(norm / 2, norm_type).item() == pytest.approx(norm)
    optimiser.step()
    assert torch.cat(slopes).tolist() == pytest.approx([1.5, 2, -6])
    assert torch.cat(values).tolist() == pytest.approx([-0.5, -1, 7])
    assert optimiser.get_combined_grads()[0] is slopes[0]


def test_combined_tensors_share_the_buffer_and_keep_it_alive(internal_formats):
    host = [torch.randn(shape).half() for shape in [(3,), (0,), (5, 7), (2, 2)]]
    tensors = [tensor.npu() for tensor in host]
    tensors[2] = torch_npu.npu_format_cast(tensors[2], 29)
    view = tensors[3][1]
    combined = npu_combine_tensors(tensors)
    assert len(combined) == 3 + 256 + 4 and is_combined_tensor_valid(combined, tensors)
    assert not is_combined_tensor_valid(combined, [tensors[0].clone()])
    assert torch.equal(get_part_combined_tensor(combined, 259, 4).cpu(), host[3].flatten())
    with pytest.raises(RuntimeError, match="index"):
        get_part_combined_tensor(combined, 260, 4)
    for index in (-1, 261, 2**63 - 1):
        with pytest.raises(RuntimeError, match="index"):
            torch_npu.npu_change_data_ptr(tensors[0], combined, index)
    combined.mul_(2)
    del combined
    torch.npu.empty_cache()
    torch.testing.assert_close([one.cpu() for one in tensors], [one * 2 for one in host])
    assert torch.equal(view.cpu(), host[3][1] * 2) and torch_npu.get_npu_format(tensors[2]) == 29
