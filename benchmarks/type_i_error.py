"""Type I error, CI coverage and power of `compare`, on simulated scores. Prints the tables of docs/comparing.md.

The scores go through the report's own `Analysis` and `Further`. No masks or results directories are involved.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from types import SimpleNamespace
from typing import Literal

import cyclopts
import numpy as np
import pandas as pd
from scipy import stats
from tqdm import trange

from nnunet_ext.comparison.analysis import EVERY, Analysis
from nnunet_ext.comparison.further import Further
from nnunet_ext.comparison.judged import DICE
from nnunet_ext.comparison.methods import Method
from nnunet_ext.comparison.statistics import ALPHA
from nnunet_ext.scoring.labelling import Labelling
from nnunet_ext.workspace.labels import Labels
from nnunet_ext.workspace.runs import Run

MAX_ERROR_RATE = 0.06
MEAN_DICE = 0.9
LABELS = ("organ", "lesion")
_MEAN_ERROR = 1 - MEAN_DICE
# Coefficients of variation of the log-normal factors of 1 - Dice.
_SUBJECT_CV, _CASE_CV, _METHOD_SUBJECT_CV, _RESIDUAL_CV = 0.5, 0.25, 0.1, 0.2


@dataclass(frozen=True)
class Scenario:
    training_sd: float = 0.003
    """The standard deviation of a trained model's mean Dice."""
    seed_count: int = 1
    method_count: int = 2
    fold_sizes: tuple[int, ...] = (20,) * 5
    """Subjects per fold. A single fold with several seeds also represents a test set."""
    case_counts: tuple[int, ...] = (2,)
    """Cases per subject, cycled over the subjects."""
    baseline_seed_count: int | None = None
    seed_correlation: float = 0.0
    """Of the training effects of different methods with the same fold and seed."""
    dice_gain: float = 0.0
    """The true difference of the last method from the others."""


class SimulatedAnalysis(Analysis):
    """An `Analysis` that reads no results directory: every run has predicted every case, on the same splits."""

    @cached_property
    def predicted(self) -> pd.DataFrame:
        return self.scores.iloc[:: len(LABELS)]

    def why_unpaired(self, method: Method) -> None:
        return None


class Simulation:
    """Generates the scores of a scenario. 1 - Dice is a product of log-normal factors, so Dice is left-skewed."""

    def __init__(self, scenario: Scenario, seed: int = 0) -> None:
        self.scenario, self.generator = scenario, np.random.default_rng(seed)
        subject_count = sum(scenario.fold_sizes)
        self.subjects = np.repeat(np.arange(subject_count), np.resize(scenario.case_counts, subject_count))
        self.folds = np.repeat(np.arange(len(scenario.fold_sizes)), scenario.fold_sizes)[self.subjects]
        cases = [f"case{index}" for index in range(len(self.subjects))]
        self.phases = np.arange(len(cases)) % 2
        self.groups = dict(zip(cases, map(str, self.subjects), strict=True))
        self.columns = pd.DataFrame({"diagnosis": self.subjects % 5, "phase": self.phases}, cases).astype(str)

        seed_counts = [scenario.seed_count] * scenario.method_count
        seed_counts[0] = scenario.baseline_seed_count or scenario.seed_count
        self.methods = [_make_method(index, seed_count) for index, seed_count in enumerate(seed_counts)]
        self.run_methods = np.repeat(np.arange(scenario.method_count), seed_counts)
        self.run_seeds = np.concatenate([method.seeds for method in self.methods])
        self.keys = pd.DataFrame(
            [
                (method.name, run.name, str(fold), case, label)
                for method in self.methods
                for run in method.runs
                for fold, case in zip(self.folds, cases, strict=True)
                for label in LABELS
            ],
            columns=["method", "run", "fold", "case", "label"],
            dtype=object,
        ).assign(reference_volume=1.0)

    def generate_analysis(self) -> Analysis:
        """Draw new subjects and new trainings."""
        subject_count, case_count, label_count = self.subjects.max() + 1, len(self.subjects), len(LABELS)
        method_factors = self._draw_factors(_METHOD_SUBJECT_CV, self.scenario.method_count, subject_count, label_count)
        mean_errors = _MEAN_ERROR - self.scenario.dice_gain * (self.run_methods == self.run_methods[-1])
        errors = (
            mean_errors[:, None, None]
            * self._draw_factors(_SUBJECT_CV, subject_count, 1)[self.subjects]
            * self._draw_factors(_CASE_CV, case_count, label_count)
            * method_factors[self.run_methods][:, self.subjects]
        )
        # Each metric and label has independent training effects, which is the worst case for multiple testing.
        dice, nsd, hd95, assd = (errors * self._draw_training_factors() for _ in range(4))
        metrics = {"dice": (1 - dice).clip(0), "nsd": (1 - nsd).clip(0), "hd95": 400 * hd95**2, "assd": 10 * assd}
        scores = self.keys.assign(**{name: values.ravel() for name, values in metrics.items()})
        labelling = Labelling(Labels({label: [value] for value, label in enumerate(LABELS, 1)}))
        case_set = SimpleNamespace(methods=self.methods)
        baselines = dict.fromkeys(self.methods[1:], self.methods[0])
        return SimulatedAnalysis(case_set, labelling, scores, self.groups, baselines, {}, DICE, self.columns)

    def _draw_training_factors(self) -> np.ndarray:
        """Return the factors that differ between trainings, of shape (runs, cases, labels)."""
        scenario, run_count = self.scenario, len(self.run_seeds)
        shape = len(scenario.fold_sizes), 2, len(LABELS)  # a training also has an effect of its own on each phase
        normal_draws = np.sqrt(1 - scenario.seed_correlation) * self.generator.normal(size=(run_count, *shape))
        seed_draws = self.generator.normal(size=(self.run_seeds.max() + 1, *shape))
        normal_draws += np.sqrt(scenario.seed_correlation) * seed_draws[self.run_seeds]
        # A model's mean Dice averages the effects of all phases and labels.
        factors = _to_log_normal(normal_draws, scenario.training_sd / _MEAN_ERROR * np.sqrt(np.prod(shape[1:])))
        residuals = self._draw_factors(_RESIDUAL_CV, run_count, len(self.subjects), len(LABELS))
        return factors[:, self.folds, self.phases] * residuals

    def _draw_factors(self, cv: float, *shape: int) -> np.ndarray:
        return _to_log_normal(self.generator.normal(size=shape), cv)


def _to_log_normal(normal_draws: np.ndarray, cv: float) -> np.ndarray:
    """Transform standard normal draws to the mean 1 and the standard deviation `cv`."""
    variance = np.log1p(cv**2)
    return np.exp(np.sqrt(variance) * normal_draws - variance / 2)


def _make_method(index: int, seed_count: int) -> Method:
    seeds = tuple(range(seed_count))
    runs = tuple(Run("Dataset001_Simulated", f"trainer{index}", "plans", f"2d_seed{seed}") for seed in seeds)
    return Method(f"method{index}", runs, seeds)


def count_false_differences(simulation: Simulation, report_count: int) -> tuple[int, int]:
    """Count the reports with a significant verdict, and those with a significant difference in any metric or label."""
    verdict_count = any_count = 0
    for _ in trange(report_count, leave=False, disable=None):
        analysis = simulation.generate_analysis()
        is_significant = analysis.differences["p_holm"].to_numpy() < ALPHA
        verdict_count += is_significant[analysis.differences["label"].to_numpy() == EVERY].any()
        any_count += is_significant.any() or (Further(analysis).differences["p_corrected"] < ALPHA).any()
    return int(verdict_count), int(any_count)


def count_false_subgroups(scenario: Scenario, report_count: int) -> int:
    """Count the reports in which any subgroup differs significantly from the other cases, in either direction."""
    simulation = Simulation(scenario)
    return sum(
        any(row["p_corrected"] < ALPHA for row in Further(simulation.generate_analysis()).subgroup_tests.values())
        for _ in trange(report_count, leave=False, disable=None)
    )


def count_covered_means(scenario: Scenario, report_count: int) -> int:
    """Count the reports in which the baseline's 95% CI contains its true mean Dice."""
    simulation, covered_count = Simulation(scenario), 0
    for _ in trange(report_count, leave=False, disable=None):
        analysis = simulation.generate_analysis()
        mean = analysis.estimate_mean(analysis.sample_builder.select_predictions("method0"), DICE, EVERY)
        covered_count += mean.low < MEAN_DICE < mean.high
    return int(covered_count)


def count_detected_gains(scenario: Scenario, report_count: int) -> int:
    """Count the reports whose verdict says that the last method is better."""
    simulation, detected_count = Simulation(scenario), 0
    for _ in trange(report_count, leave=False, disable=None):
        rows = simulation.generate_analysis().differences
        detected_count += rows["low"].to_numpy()[rows["label"].to_numpy() == EVERY][-1] > 0
    return int(detected_count)


def list_scenarios() -> Iterator[tuple[str, Scenario]]:
    for training_sd in 0, 0.003, 0.01:
        for seed_count in 1, 3:
            for method_count in 2, 4:
                yield "5 folds of 20 subjects", Scenario(training_sd, seed_count, method_count)
    base = Scenario(training_sd=0.01)
    yield "5 folds of 20 subjects", replace(base, training_sd=0.03)
    yield "2 folds of 10 subjects", replace(base, fold_sizes=(10, 10))
    yield "Folds of 50, 20, 10, 10 and 10 subjects", replace(base, fold_sizes=(50, 20, 10, 10, 10))
    yield "30 videos of 2 to 16 frames", replace(base, fold_sizes=(6,) * 5, case_counts=(2, 6, 10, 16))
    yield "Equal seeds correlate by 0.9", replace(base, seed_count=3, seed_correlation=0.9)
    yield "The baseline has 1 seed", replace(base, seed_count=3, baseline_seed_count=1)
    yield "Test set of 40 subjects", replace(base, seed_count=3, fold_sizes=(40,))
    yield "Test set, the baseline has 2 seeds", replace(base, seed_count=3, baseline_seed_count=2, fold_sizes=(40,))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_size_table(report_count: int) -> None:
    """Triple each scenario's `report_count`, up to three times, until its upper bound is below `MAX_ERROR_RATE`.

    The bound is Clopper and Pearson's. It is Bonferroni-corrected for the four stages, so it holds with 95% confidence.
    """
    stage_totals = [report_count * 3**stage for stage in range(4)]
    print_row("Design", "Training SD", "Seeds", "Methods", "Reports", "Verdict", "Any difference", "Upper bound")
    for design, scenario in list_scenarios():
        simulation, counts = Simulation(scenario), np.zeros(2, int)
        for previous_total, total in pairwise([0, *stage_totals]):
            counts += count_false_differences(simulation, total - previous_total)
            binomial_test = stats.binomtest(counts[1], total, alternative="less")
            upper_bound = binomial_test.proportion_ci(1 - ALPHA / len(stage_totals)).high
            if upper_bound < MAX_ERROR_RATE:
                break
        rates = (f"{count / total:.1%}" for count in counts)
        settings = scenario.training_sd, scenario.seed_count, scenario.method_count
        print_row(design, *settings, f"{total:,}", *rates, f"{upper_bound:.2%}")


def print_coverage_table(report_count: int) -> None:
    print_row("Design", "Training SD", "Seeds", "Any subgroup differs", "CI covers the mean")
    for design, scenario in list_scenarios():
        if scenario.method_count == 2:
            counts = count_false_subgroups(scenario, report_count), count_covered_means(scenario, report_count)
            rates = (f"{count / report_count:.1%}" for count in counts)
            print_row(design, scenario.training_sd, scenario.seed_count, *rates)


def print_power_table(report_count: int) -> None:
    gains = 0.005, 0.01, 0.02, 0.04
    print_row("Training SD", "Folds", "Seeds", "Methods", *(f"+{gain}" for gain in gains))
    designs = (5, 1, 2), (5, 3, 2), (5, 1, 4), (5, 3, 4), (2, 1, 2)
    for training_sd in 0, 0.003, 0.01:
        for fold_count, seed_count, method_count in designs:
            scenario = Scenario(training_sd, seed_count, method_count, fold_sizes=(20,) * fold_count)
            counts = (count_detected_gains(replace(scenario, dice_gain=gain), report_count) for gain in gains)
            rates = (f"{count / report_count:.0%}" for count in counts)
            print_row(training_sd, fold_count, seed_count, method_count, *rates)


def main(table: Literal["size", "coverage", "power"], *, reports: int = 1000) -> None:
    """Print one table in Markdown.

    Args:
        table: size (false differences between equal methods), coverage (false subgroups, and CIs of means), or power.
        reports: The number of simulated reports for each cell. For size, the initial number.
    """
    {"size": print_size_table, "coverage": print_coverage_table, "power": print_power_table}[table](reports)


if __name__ == "__main__":
    cyclopts.run(main)
