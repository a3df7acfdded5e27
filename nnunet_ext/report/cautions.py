"""What a reader must know before looking at any score. Each thing is said once, and the verdicts refer to it."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nnunet_ext.comparison.analysis import EVERY, Analysis
from nnunet_ext.comparison.columns import NOT_GIVEN
from nnunet_ext.comparison.cost import Cost
from nnunet_ext.comparison.gathering import Comparison
from nnunet_ext.comparison.methods import Method
from nnunet_ext.comparison.notices import listed
from nnunet_ext.comparison.statistics import FEWEST_GROUPS
from nnunet_ext.workspace.fold import COLLAPSED_DICE

_SHORT = 0.25  # of the recipe's steps, or of the trainer's default
_UNEQUAL = 1.1
_DOMINANT = 1 / 3  # of the cases, in one group

Costs = Mapping[Method, Cost]


class Pair(NamedTuple):
    """What one verdict is about."""

    title: str
    """Of the set of cases."""
    method: Method
    baseline: Method


class Caution(NamedTuple):
    text: str
    pairs: Collection[Pair] = ()
    """The verdicts that it bears on."""


def find_cautions(comparison: Comparison) -> list[Caution]:
    """In the order in which the report numbers them."""
    pairs = [pair for analysis in comparison.analyses for pair in pairs_of(analysis)]
    cautions = []
    for text, doubted in comparison.cautions:
        own = [pair for pair in pairs if {(pair.title, pair.method), (pair.title, pair.baseline)} & set(doubted)]
        cautions.append(Caution(text, own))
    cautions += _about_training(pairs, comparison.costs)
    for analysis in comparison.analyses:
        cautions += _about_cases(analysis)
    return cautions


def pairs_of(analysis: Analysis) -> list[Pair]:
    return [Pair(analysis.case_set.title, method, baseline) for method, baseline in analysis.baselines.items()]


def _about_training(pairs: Sequence[Pair], costs: Costs) -> Iterator[Caution]:
    def where(holds: Callable[[Cost, Cost], bool]) -> list[Pair]:
        return [pair for pair in pairs if holds(costs[pair.method], costs[pair.baseline])]

    def each(some: Sequence[Pair], describe: Callable[[Cost], str]) -> str:
        return _alike_together([method for pair in some for method in (pair.method, pair.baseline)], costs, describe)

    if found := where(_unequal):
        budgets = each(found, lambda cost: f"{cost.samples:,} samples in {cost.steps:,} steps")
        yield Caution(f"Unequal budgets: {budgets}.", found)
    if found := where(_optimizers_decide):
        yield Caution(
            f"The optimisers differ: {each(found, lambda cost: cost.optimizer)}. In a short run that can matter more "
            "than the network. `configure --recipe fast` gives all the same one.",
            found,
        )
    if short := [method for method, cost in costs.items() if _short(cost)]:
        shares = _alike_together(short, costs, lambda cost: f"{cost.steps:,} of {cost.recipe_steps:,} steps")
        slow = " nnU-Net's SGD starts slowly, so a short run flatters the other networks."
        has_sgd = any(costs[method].optimizer == "SGD" for method in short)
        found = where(lambda own, other: _short(own) or _short(other))
        yield Caution(f"Far shorter than their recipes: {shares}.{slow if has_sgd else ''}", found)
    if unknown := [method.trained_name for method, cost in costs.items() if cost.steps is None]:
        yield Caution(f"No debug.json tells the budget of {listed(unknown)}.")
    if found := where(lambda own, other: _is_pretrained(own) != _is_pretrained(other)):
        names = [method.trained_name for method, cost in costs.items() if _is_pretrained(cost)]
        yield Caution(f"Only some start from pretrained weights: {listed(names)}.", found)
    if found := where(lambda own, other: {own.mirroring, other.mirroring} == {True, False}):
        names = [method.trained_name for method, cost in costs.items() if cost.mirroring]
        yield Caution(f"Only some mirror at test time: {listed(names)}.", found)


def _alike_together(methods: Iterable[Method], costs: Costs, describe: Callable[[Cost], str]) -> str:
    """Such as `Muon for A and B; SGD for C`."""
    names: dict[str, list[str]] = {}
    for method in methods:
        names.setdefault(describe(costs[method]), []).append(method.trained_name)
    return "; ".join(f"{description} for {listed(own)}" for description, own in names.items())


def _about_cases(analysis: Analysis) -> Iterator[Caution]:
    pairs = pairs_of(analysis)
    folds = analysis.summary[(analysis.summary["label"] == EVERY) & (analysis.summary["fold"] != EVERY)]
    failed = folds[folds["worst_seed"] < COLLAPSED_DICE].groupby("method", sort=False)["fold"]
    if failures := [f"{name} learnt nothing in fold {', '.join(own)}" for name, own in failed]:
        own = [pair for pair in pairs if {pair.method.name, pair.baseline.name} & failed.groups.keys()]
        yield Caution(f"{'; '.join(failures)}: Dice is below {COLLAPSED_DICE}, and it counts in the means.", own)
    yield from (Caution(text, pairs) for text in _dominant_group(analysis))
    for column, values in analysis.columns.items():
        if lacking := list(values.index[values == NOT_GIVEN]):
            yield Caution(
                f"{analysis.case_set.title}: {len(lacking)} of the {len(values)} cases have no {column}, such as "
                f"{lacking[0]}."
            )


def _dominant_group(analysis: Analysis) -> Iterator[str]:
    sizes = analysis.scores["case"].drop_duplicates().map(analysis.subject_ids).value_counts()
    if len(sizes) >= FEWEST_GROUPS and sizes.max() > _DOMINANT * sizes.sum():
        yield (
            f"{analysis.case_set.title}: the subject of {sizes.idxmax()} has {sizes.max()} of the {sizes.sum()} cases, "
            "so the means rest largely on that one patient or video, and the intervals are wide."
        )


def _unequal(own: Cost, other: Cost) -> bool:
    pairs = (own.steps, other.steps), (own.samples, other.samples)
    return any(max(first, second) > _UNEQUAL * min(first, second) for first, second in pairs if first and second)


def _short(cost: Cost) -> bool:
    return cost.steps is not None and cost.steps < _SHORT * cost.recipe_steps


def _optimizers_decide(own: Cost, other: Cost) -> bool:
    """Whether they differ in a run that is short by its trainer's standards, as a whole fast run is too."""
    short = any(cost.steps and cost.steps < _SHORT * cost.default_steps for cost in (own, other))
    return short and bool(own.optimizer and other.optimizer) and own.optimizer != other.optimizer


def _is_pretrained(cost: Cost) -> bool:
    """An ensemble, and folds that started differently, have several sources."""
    return bool(set(re.split(r" \+ | or ", cost.pretraining)) - {"none", "not recorded"})
