"""The metrics that get intervals and tests, and of which one decides the verdicts."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    column: str
    """In the table of scores."""
    title: str
    is_distance: bool = False
    """A distance is better if it is lower, and has no upper limit. The other metrics lie between 0 and 1."""

    @property
    def most(self) -> float:
        return math.inf if self.is_distance else 1.0

    def is_gain(self, difference: float) -> bool:
        return difference < 0 if self.is_distance else difference > 0

    def text(self, value: float) -> str:
        return f"{value:.2f}" if self.is_distance else f"{value:.3f}"


DICE, HD95 = Metric("dice", "Dice"), Metric("hd95", "HD95", is_distance=True)
JUDGED = {
    metric.column: metric for metric in (DICE, HD95, Metric("assd", "ASSD", is_distance=True), Metric("nsd", "NSD"))
}
