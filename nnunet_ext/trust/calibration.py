"""Turns a confidence into an expected Dice, by what a cross-validation showed."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from nnunet_ext.trust.outcomes import Outcome, outcomes_of
from nnunet_ext.workspace.runs import Run

FEWEST_PATIENTS = 20
"""With fewer, not even the best and the worst of them enclose nine in ten new ones."""
_TAIL = 0.05
"""Left out at each end of the interval."""
_UNCERTAIN = 0.1
"""About this share of the validation's cases have a structure that counts as uncertain."""
_LEVELS = np.linspace(0.025, 0.975, 39)
_DICE_LIMITS, _CONFIDENCE_LIMITS = (0.01, 0.995), (0.01, 0.999)
"""The logit of 0 and 1 is infinite."""


class Expectation(NamedTuple):
    """A Dice, with its 90% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Curve:
    """For one structure: a straight line from the logit of the confidence to that of Dice, and the scatter around it.

    The scatter is the same everywhere on that scale. So in Dice, a confident mask gets a narrow interval.
    """

    intercept: float
    slope: float
    residuals: Sequence[float]
    """Their quantiles at `_LEVELS`."""
    lowest_usual: float
    """A lower confidence is uncertain."""
    highest: float
    """Of the confidences that were seen. The line isn't followed past it."""

    @classmethod
    def fit(cls, outcomes: Sequence[Outcome], uncertain: float) -> "Curve":
        """Each patient counts once, however many cases it has. The share `uncertain` lies below `lowest_usual`."""
        sizes = Counter(outcome.patient for outcome in outcomes)
        weights = np.array([1 / sizes[outcome.patient] for outcome in outcomes])
        confidences = np.array([outcome.confidence for outcome in outcomes])
        x = logit(confidences.clip(*_CONFIDENCE_LIMITS))
        y = logit(np.clip([outcome.dice for outcome in outcomes], *_DICE_LIMITS))
        (variance, covariance), _ = np.cov(x, y, aweights=weights)
        slope = max(0.0, covariance / variance) if np.ptp(x) else 0.0
        intercept = np.average(y - slope * x, weights=weights)
        residuals = _quantiles(y - intercept - slope * x, weights, _LEVELS).tolist()
        lowest_usual = _quantiles(confidences, weights, uncertain)
        return cls(float(intercept), float(slope), residuals, float(lowest_usual), float(confidences.max()))

    def expect(self, confidence: float) -> Expectation:
        x = logit(np.clip(min(confidence, self.highest), *_CONFIDENCE_LIMITS))
        dice = expit(self.intercept + self.slope * x + np.array(self.residuals))
        dice[dice <= _DICE_LIMITS[0] * 1.001], dice[dice >= _DICE_LIMITS[1] * 0.999] = 0, 1  # what was clipped
        low, high = np.interp([_TAIL, 1 - _TAIL], _LEVELS, dice)
        return Expectation(float(dice.mean()), float(low), float(high))


def _quantiles(values: np.ndarray, weights: np.ndarray, levels: Any) -> Any:
    """The i-th of n equal values stands at i / (n + 1): the chance that a new one falls below it."""
    order = np.argsort(values)
    places = np.cumsum(weights[order]) + (weights.mean() - weights[order]) / 2
    return np.interp(levels, places / (weights.sum() + weights.mean()), values[order])


@dataclass(frozen=True)
class Calibration:
    curves: Mapping[str, Curve]
    """Of each structure that was predicted in at least `FEWEST_PATIENTS`."""
    confidence_when_empty: Mapping[str, float]
    """How often predicting nothing was right, with one wrong case added, so that it is 0 without evidence."""
    patients: int

    @classmethod
    def fit(cls, outcomes: Iterable[Outcome]) -> "Calibration":
        by_label: dict[str, list[Outcome]] = {}
        for outcome in outcomes:
            if outcome.is_unseen:
                by_label.setdefault(outcome.label, []).append(outcome)
        curves, when_empty, patients = {}, {}, set()
        for label, own in by_label.items():
            predicted = [outcome for outcome in own if not outcome.is_empty and not np.isnan(outcome.dice)]
            if len({outcome.patient for outcome in predicted}) >= FEWEST_PATIENTS:
                curves[label] = Curve.fit(predicted, _UNCERTAIN / len(by_label))
            were_right = [bool(np.isnan(outcome.dice)) for outcome in own if outcome.is_empty]
            when_empty[label] = sum(were_right) / (len(were_right) + 1)
            patients |= {outcome.patient for outcome in own}
        return cls(curves, when_empty, len(patients))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Calibration":
        """The reverse of `dataclasses.asdict`."""
        curves = {label: Curve(**curve) for label, curve in stored["curves"].items()}
        return cls(curves, stored["confidence_when_empty"], stored["patients"])


def calibration_of(run: Run) -> Calibration | None:
    """From all folds that have recorded their confidence, if there are any."""
    outcomes = [outcome for fold in run.folds() if fold.name != "all" for outcome in outcomes_of(run, fold.name)]
    return Calibration.fit(outcomes) if outcomes else None
