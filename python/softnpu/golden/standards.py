"""The three precision standards, as docs/golden.md defines them."""

from dataclasses import dataclass

import numpy as np

from softnpu.arrays import Array, is_inexact
from softnpu.golden.errors import SpecError

_NAMES = ("binary_equal", "stat_rel_err", "cross_check")
_THRESHOLDS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
_WIDE_THRESHOLD = 2.0**-13
_EPSILON = 1e-7

# Source: Ascend/op-plugin, test/test_custom_ops/test_npu_moe_gating_top_k_backward.py.
_LEVELS = {"L0": (10, 2, 2), "L1": (5, 1.5, 1.5), "L2": (2, 1.2, 1.2)}
# (threshold, tolerance): where the golden is below the threshold, an element is judged by its
# absolute error against the tolerance, since its relative error means little.
_SMALL = {
    "float16": (2.0**-11, 2.0**-16),
    "bfloat16": (2.0**-8, 2.0**-16),
    "float32": (2.0**-14, 2.0**-30),
}


@dataclass(frozen=True)
class Miss:
    """An error measure that exceeds its limit, and the worst element."""

    measure: str
    value: float
    limit: float
    index: tuple[int, ...]
    actual: str
    golden: str

    def __str__(self) -> str:
        return (
            f"{self.measure} is {self.value:.4g}, against a limit of {self.limit:.4g}\n"
            f"worst element {list(self.index)}: got {self.actual}, golden {self.golden}"
        )


@dataclass(frozen=True)
class Standard:
    name: str
    level: str | None = None

    def __post_init__(self) -> None:
        if self.name not in _NAMES:
            raise SpecError(f"unknown standard {self.name!r}: expected {', '.join(_NAMES)}")
        if self.name == "cross_check" and self.level not in tuple(_LEVELS):
            raise SpecError(
                f"cross_check needs a level of {', '.join(_LEVELS)}, not {self.level!r}"
            )

    def __str__(self) -> str:
        return f"{self.name} {self.level or ''}".strip()

    @np.errstate(all="ignore")
    def judge(self, actual: Array, golden: Array, third_party: Array | None = None) -> Miss | None:
        """Returns None if the output passes. The caller has checked its shape and dtype."""
        if self.name == "binary_equal" or not is_inexact(actual.dtype):
            return _compare_bytes(actual, golden.astype(actual.dtype))
        errors = _Errors(actual, golden)
        if miss := errors.misplaced():
            return miss
        if third_party is None:
            return _within_thresholds(errors)
        return _as_good_as(
            errors, _Errors(third_party.astype(actual.dtype), golden), _LEVELS[str(self.level)]
        )


def _show(element: Array) -> str:
    """Formats a value together with its bits, which distinguish NaNs and signed zeros."""
    return f"{element.item()!r} (0x{element.tobytes()[::-1].hex()})"


def _miss(
    measure: str, value: float, limit: float, blame: Array, actual: Array, golden: Array
) -> Miss:
    index = tuple(map(int, np.unravel_index(np.argmax(blame), actual.shape)))
    return Miss(measure, float(value), limit, index, _show(actual[index]), _show(golden[index]))


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, order="C").ravel()


def _compare_bytes(actual: Array, golden: Array) -> Miss | None:
    ours, theirs = actual.tobytes(), golden.tobytes()
    if ours == theirs:
        return None
    differs = np.frombuffer(ours, f"V{actual.itemsize}") != np.frombuffer(
        theirs, f"V{actual.itemsize}"
    )
    blame = np.where(differs, np.nan_to_num(np.abs(_wide(actual) - _wide(golden)), nan=np.inf), -1)
    return _miss(
        "the count of elements whose bytes differ", differs.sum(), 0, blame, actual, golden
    )


class _Errors:
    """Each element's error, flattened. It is 0 where the rounded golden is NaN or infinite."""

    def __init__(self, actual: Array, golden: Array) -> None:
        self.actual, self.golden = actual, golden
        self.values, exact = _wide(actual), _wide(golden)
        self.rounded = _wide(golden.astype(actual.dtype))
        self.finite = np.isfinite(self.rounded)
        self.size = np.where(self.finite, np.abs(exact), 0)
        self.absolute = np.where(self.finite, np.abs(self.values - exact), 0)
        self.relative = self.absolute / (self.size + _EPSILON)
        self.threshold = _THRESHOLDS.get(actual.dtype.name, _WIDE_THRESHOLD)

    def miss(self, measure: str, value: float, limit: float, blame: Array) -> Miss:
        return _miss(measure, value, limit, blame, self.actual, self.golden)

    def misplaced(self) -> Miss | None:
        if self.finite.all() and np.isfinite(self.values).all():
            return None
        ours, theirs = (
            array.view(np.float64).reshape(array.size, -1) for array in (self.values, self.rounded)
        )
        alike = (
            (ours == theirs)
            | (np.isnan(ours) & np.isnan(theirs))
            | (np.isfinite(ours) & np.isfinite(theirs))
        )
        wrong = ~alike.all(axis=1)
        return (
            self.miss("the count of misplaced NaNs and infinities", wrong.sum(), 0, wrong)
            if wrong.any()
            else None
        )

    def measures(self, where: Array) -> tuple[float, float, float]:
        """The largest and the mean relative error, and the root mean square error."""
        count, relative, absolute = (
            max(1, int(where.sum())),
            self.relative[where],
            self.absolute[where],
        )
        return relative.max(initial=0), relative.sum() / count, np.sqrt((absolute**2).sum() / count)


def _within_thresholds(errors: _Errors) -> Miss | None:
    largest, mean, _ = errors.measures(errors.finite)
    for measure, value, limit in (
        ("the largest relative error", largest, 10 * errors.threshold),
        ("the mean relative error", mean, errors.threshold),
    ):
        if not value < limit:
            return errors.miss(measure, value, limit, errors.relative)
    return None


def _as_good_as(ours: _Errors, theirs: _Errors, limits: tuple[float, ...]) -> Miss | None:
    smallest, allowed = _SMALL.get(ours.actual.dtype.name, _SMALL["float32"])
    large, small = ours.finite & (ours.size >= smallest), ours.finite & (ours.size < smallest)
    baselines = theirs.measures(large)
    if not baselines[1] <= 10 * ours.threshold:
        raise SpecError(
            "the spec disagrees with itself: the third party's mean relative error against "
            "the golden "
            f"is {baselines[1]:.4g}, above {10 * ours.threshold:.4g}"
        )
    names = ("the largest relative error", "the mean relative error", "the root mean square error")
    blames = (ours.relative, ours.relative, ours.absolute)
    for name, value, baseline, limit, blame in zip(
        names, ours.measures(large), baselines, limits, blames, strict=True
    ):
        if not (ratio := value / (baseline + _EPSILON)) <= limit:
            return ours.miss(f"{name} over the third party's", ratio, limit, blame * large)
    count, their_count = (
        int((small & (errors.absolute > allowed)).sum()) for errors in (ours, theirs)
    )
    if count > (most := 2 * max(their_count, 1)):
        return ours.miss(
            f"the count of small elements off by over {allowed:.3g}",
            count,
            most,
            ours.absolute * small,
        )
    return None
