"""Medians, their spread, and the rows of the Markdown table."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

HEADER = "| work | softnpu | peer | ratio | target |\n| --- | --- | --- | --- | --- |"


def interval(samples: Sequence[float]) -> tuple[float, float]:
    """The samples' range, without the two extremes if there are at least 9.

    From 6 samples on, it holds the true median with over 95% confidence (the sign test).
    """
    ordered, dropped = sorted(samples), int(len(samples) >= 9)
    return ordered[dropped], ordered[-1 - dropped]


@dataclass
class Figure:
    name: str
    samples: list[float]
    unit: str = "s"

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def as_rate(self, amount: float, unit: str) -> "Figure":
        """Converts times to billions of `amount` a second."""
        return Figure(self.name, [amount / seconds / 1e9 for seconds in self.samples], unit)

    def __str__(self) -> str:
        value, unit = self.median, self.unit
        if unit == "s" and value < 1:
            value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
        low, high = interval(self.samples)
        digits = f"{value:.0f}" if value >= 100 else f"{value:.3g}"
        return f"{digits} {unit} ±{(high - low) / 2 / self.median:.0%}"


def _row(work: str, ours: Figure, peer: Figure, target: float | None, is_cost: bool) -> str:
    over, under = (peer, ours) if ours.unit == "s" and not is_cost else (ours, peer)
    ratios = [a / b for a, b in zip(over.samples, under.samples, strict=True)]
    low, high = interval(ratios)
    mark = "≈ " if low <= 1 <= high else ""
    ratio = f"{mark}{statistics.median(ratios):.2f} ({low:.2f} to {high:.2f})"
    verdict = ""
    if target is not None:
        verdict = f"{'at most' if is_cost else 'at least'} {target:g}"
        if low > target if is_cost else high < target:
            verdict += " (missed)"
        elif high > target if is_cost else low < target:
            verdict += " (within noise)"
    return f"| {work} | {ours} | {peer}, {peer.name} | {ratio} | {verdict} |"


def speed_row(work: str, ours: Figure, peer: Figure, at_least: float | None = None) -> str:
    """The ratio is our speed over the peer's, so higher is better."""
    return _row(work, ours, peer, at_least, is_cost=False)


def cost_row(work: str, ours: Figure, peer: Figure, at_most: float) -> str:
    """The ratio is our time or memory over the peer's, so lower is better."""
    return _row(work, ours, peer, at_most, is_cost=True)
