"""The operators on boxes and regions."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import torch_npu
from formulas import assert_matches, check, check_gradients, randn

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")


def boxes(count):
    """Rows of x0, y0, x1 and y1. Many of them overlap."""
    corner = 4 * torch.rand(count, 2)
    return torch.cat([corner, corner + 1 + 4 * torch.rand(count, 2)], 1)


def intersection(first, second):
    width = first[2].minimum(second[2]) - first[0].maximum(second[0])
    height = first[3].minimum(second[3]) - first[1].maximum(second[1])
    return width.relu() * height.relu()


def area(box, margin=0):
    return (box[2] - box[0] + margin) * (box[3] - box[1] + margin)


@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("name", ["npu_iou", "npu_ptiou"])
def test_iou(name, mode):
    def ratio(box, truth):
        shared = intersection(box, truth)
        return shared / (area(truth, 0.01) + (0 if mode else area(box, 0.01) - shared))

    check(
        lambda *both: getattr(torch_npu, name)(*both, mode),
        lambda found, truths: torch.tensor([[ratio(x, truth) for x in found] for truth in truths]),
        boxes(5).half(),
        boxes(3).half(),
    )


def refined_iou(name, box, truth):
    union = area(box) + area(truth) - intersection(box, truth)
    iou = intersection(box, truth) / union
    hull = box[2:].maximum(truth[2:]) - box[:2].minimum(truth[:2])
    if name == "npu_giou":
        return iou - 1 + union / hull.prod(0)
    apart = (box[:2] + box[2:]) / 2 - (truth[:2] + truth[2:]) / 2
    distance_iou = iou - (apart**2).sum(0) / (hull**2).sum(0)
    if name == "npu_diou":
        return distance_iou
    first, second = (torch.atan2(x[2] - x[0], x[3] - x[1]) for x in (box, truth))
    mismatch = 4 / math.pi**2 * (first - second) ** 2
    return distance_iou - mismatch * (mismatch / (1 - iou + mismatch)).detach()


@pytest.mark.parametrize("name", ["npu_giou", "npu_diou", "npu_ciou"])
def test_a_loss_on_centres_and_sides(name):
    def formula(*both):
        corners = (torch.cat([x[:2] - x[2:] / 2, x[:2] + x[2:] / 2]) for x in both)
        return refined_iou(name, *corners).unsqueeze(1 if name == "npu_giou" else 0)

    case = (lambda *both: getattr(torch_npu, name)(*both, True, False), formula)
    check(*case, boxes(9).t(), boxes(9).t())
    check_gradients(*case, boxes(9).t(), boxes(9).t())


@pytest.mark.parametrize("name", ["npu_diou", "npu_ciou"])
def test_a_loss_on_every_pair_of_corners(name):
    check(
        lambda *both: getattr(torch_npu, name)(*both, False, True),
        lambda found, truths: torch.stack(
            [refined_iou(name, found, x[:, None]) for x in truths.t()]
        ),
        boxes(5).t(),
        boxes(3).t(),
    )


MEANS, STDS = (0.1, -0.2, 0.3, 0.0), (0.5, 0.25, 2.0, 1.5)


def encoded(anchors, truths):
    (x0, y0, x1, y1), (u0, v0, u1, v1) = anchors.t(), truths.t()
    width, height = x1 - x0 + 1, y1 - y0 + 1
    shifts = [(u0 + u1 - x0 - x1) / 2 / width, (v0 + v1 - y0 - y1) / 2 / height]
    growths = [((u1 - u0 + 1) / width).log(), ((v1 - v0 + 1) / height).log()]
    return (torch.stack(shifts + growths, 1) - torch.tensor(MEANS)) / torch.tensor(STDS)


def test_decoding_undoes_encoding_within_the_image():
    anchors, truths = boxes(9), boxes(9)
    (deltas,) = check(
        lambda *both: torch_npu.npu_bounding_box_encode(*both, *MEANS, *STDS),
        encoded,
        anchors,
        truths,
    )
    check(
        lambda *both: torch_npu.npu_bounding_box_decode(*both, *MEANS, *STDS, (5, 7), 0.01),
        lambda *_: truths.minimum(torch.tensor([6, 4, 6, 4])),
        anchors,
        deltas.cpu(),
    )


def test_decoding_limits_how_much_a_side_changes():
    anchor, deltas = torch.tensor([[[10.0, 10, 13, 13]], [[0, 0, 9, -9]]]).npu()
    box = torch_npu.npu_bounding_box_decode(anchor, deltas, *[0] * 4, *[1] * 4, (99, 99), 0.5)
    assert_matches(box, torch.tensor([[8, 11, 15, 12.0]]))


@pytest.mark.parametrize("most", [3, 40])
def test_non_max_suppression(most):
    def formula(found, scores, most_overlap, least_score):
        kept = []
        for index in scores.argsort(descending=True).tolist():
            shared = intersection(found[index], found[kept].t())
            overlaps = shared / (area(found[index]) + area(found[kept].t()) - shared)
            if scores[index] > least_score and (overlaps <= most_overlap).all():
                kept.append(index)
        return torch.tensor((kept + [0] * most)[:most]), torch.tensor(min(len(kept), most))

    check(
        lambda found, scores, *limits: torch_npu.npu_nms_v4(found, scores, most, *limits),
        formula,
        *(boxes(30), torch.rand(30), torch.tensor(0.3), torch.tensor(0.2)),
    )


def aligned_region(image, corners, samples, mode):
    """Pools to 2 by 3 at a scale of 0.5, one sample at a time."""

    def positions(near, far, bins, pixels):
        length = (far + (mode == 1) - near) / 2
        length = length if mode == 3 else max(length, 1)
        count = bins * (samples or math.ceil(length / bins))
        start = near / 2 - 0.5 * (mode == 3)
        points = start + (torch.arange(count).double() + 0.5) * length / count
        return points / (pixels - 1) * 2 - 1, (points >= -1) & (points <= pixels)

    xs, near_x = positions(corners[0], corners[2], 3, image.size(2))
    ys, near_y = positions(corners[1], corners[3], 2, image.size(1))
    grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)
    values = F.grid_sample(image[None], grid[None], padding_mode="border", align_corners=True)
    return F.adaptive_avg_pool2d(values[0] * near_x * near_y[:, None], (2, 3))


@pytest.mark.parametrize(("samples", "mode"), list(itertools.product([0, 2], [0, 1, 3])))
def test_roi_align(samples, mode):
    rois = torch.tensor(
        [[1, 1.3, 2.2, 15, 9], [0, -7, 3, 6, 19], [1, 4, 4, 4.5, 5], [0, 50, 0, 60, 4]]
    )

    def formula(maps, rois):
        return torch.stack(
            [aligned_region(maps[int(roi[0])], roi[1:], samples, mode) for roi in rois.tolist()]
        )

    maps, grad = randn(2, 3, 7, 9, dtype=torch.float32), randn(4, 3, 2, 3, dtype=torch.float32)
    check(
        lambda *both: torch_npu.npu_roi_align(*both, 0.5, 2, 3, samples, mode), formula, maps, rois
    )
    leaf = maps.double().requires_grad_()
    check(
        lambda *both: torch_npu.npu_roi_alignbk(*both, maps.shape, 3, 2, 0.5, samples, mode),
        lambda grad, rois: torch.autograd.grad(formula(leaf, rois), leaf, grad),
        grad,
        rois,
    )


@pytest.mark.parametrize("roi", [[1, 0, 0, 2, 2], [0, 0, 0, math.inf, 2], [math.nan, 0, 0, 2, 2]])
def test_a_wild_region_is_named(roi):
    maps, rois = torch.ones(1, 1, 4, 4).npu(), torch.tensor([roi]).float().npu()
    with pytest.raises(RuntimeError, match=r"rois (holds|names)"):
        torch_npu.npu_roi_align(maps, rois, 1.0, 2, 2, 0, 0).cpu()
