"""Gathers every result of a data set into one comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunet_ext.comparison.analysis import Analysis
from nnunet_ext.comparison.cache import Cache
from nnunet_ext.comparison.case_scores import score_case_set
from nnunet_ext.comparison.case_sets import CaseSet, find_case_sets, get_validation_title
from nnunet_ext.comparison.changes import TrainingData, drop_other_labels, follow_changes, note_rescoring
from nnunet_ext.comparison.columns import subgroup_columns
from nnunet_ext.comparison.cost import Cost, cost_of
from nnunet_ext.comparison.groups import Grouping, group_cases
from nnunet_ext.comparison.judged import JUDGED
from nnunet_ext.comparison.leaks import handle_leaks
from nnunet_ext.comparison.methods import Method, choose_baselines, find_methods, is_named
from nnunet_ext.comparison.notices import Notice, merged_cautions
from nnunet_ext.comparison.question import Question
from nnunet_ext.comparison.subgroup_table import SubgroupTable
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.io import silence_readers
from nnunet_ext.scoring.labelling import Labelling
from nnunet_ext.workspace.dataset import StoredDataset


@dataclass(frozen=True)
class Comparison:
    dataset: str
    description: str
    analyses: Sequence[Analysis]
    costs: Mapping[Method, Cost]
    cautions: Sequence[Notice]
    """About results that are left out, leak or were rescored, and about missing groups."""
    tolerance: float


def gather(dataset: StoredDataset, question: Question, cache: Cache) -> Comparison:
    """Score the results that the question is about."""
    baseline, tolerance = question.baseline, question.tolerance
    methods = find_methods(
        dataset.name,
        refined=question.refined,
        trainer=question.trainers,
        configuration=question.configurations,
        plans=question.plans,
    )
    if baseline and not any(is_named(method, baseline) for method in methods):
        raise InputError(f"No result is named {baseline!r}. There are: {', '.join(m.name for m in methods) or 'none'}.")
    started = {fold.name for method in methods for run in method.runs for fold in run.folds()}
    if absent := [fold for fold in question.folds if fold not in started]:
        raise InputError(f"{dataset.name} has no fold {absent[0]} in any of the chosen runs.")
    all_sets = find_case_sets(dataset, methods, question.folds)
    subgroup_table = SubgroupTable(question.cases) if question.cases and question.by else None
    only_for_subgroups = subgroup_table and not subgroup_table.assigns_groups
    groupings = _screen(all_sets, dataset, None if only_for_subgroups else question.cases)
    case_sets = _with_predictions(all_sets, dataset)
    columns = subgroup_columns(case_sets, question.by, subgroup_table)

    scored = [method for method in methods if any(method in case_set.methods for case_set in case_sets)]
    first_run = case_sets[0].predictions[0].run
    silence_readers()
    costs = {method: cost_of(method.runs[0], cache) for method in scored}
    labellings, scores = {}, {}
    for case_set in case_sets:
        title = case_set.title
        labellings[title] = Labelling.of_model(first_run.labels(), case_set.reference_labels())
        scores[title] = score_case_set(case_set, labellings[title], tolerance, cache)
        if scores[title].empty:
            raise InputError(f"{title}: every reference and prediction is empty, so nothing can be scored.")
    data = {run: TrainingData.of(run, scores.get(all_sets[0].title)) for method in scored for run in method.runs}
    note_rescoring(all_sets[0], data)

    about_groups: dict[str, list[tuple[str, Method]]] = {}
    analyses = []
    for case_set in case_sets:
        title, baselines = case_set.title, choose_baselines(case_set.methods, baseline)
        for text in groupings[title].cautions:
            about_groups.setdefault(text, []).extend((title, method) for method in case_set.methods)
        groups, metric = groupings[title].groups, JUDGED[question.metric]
        analyses.append(
            Analysis(case_set, labellings[title], scores[title], groups, baselines, data, metric, columns[title])
        )
    cautions = [*merged_cautions(all_sets), *(Notice(*notice) for notice in about_groups.items())]
    description = str(first_run.description().get("description", ""))
    return Comparison(dataset.name, description, analyses, costs, cautions, tolerance)


def _screen(case_sets: Sequence[CaseSet], dataset: StoredDataset, table: Path | None) -> dict[str, Grouping]:
    """Take out the predictions that changed data or a leak has made worthless. Returns each set's groups, by title."""
    follow_changes(case_sets[0], dataset)
    for case_set in case_sets:
        drop_other_labels(case_set)
    case_sets[0].title = get_validation_title(case_sets[0])
    predicted = _with_predictions(case_sets, dataset)
    groupings = {}
    for case_set, grouping in zip(predicted, group_cases(predicted, table), strict=True):
        handle_leaks(case_set, grouping)
        groupings[case_set.title] = grouping
    return groupings


def _with_predictions(case_sets: Sequence[CaseSet], dataset: StoredDataset) -> list[CaseSet]:
    found = [case_set for case_set in case_sets if case_set.predictions]
    if not found:
        problem = (
            f"{dataset.results} has no finished fold or test to compare. `nnunet-ext cv` trains the folds. Fold `all` "
            "validates on its training cases, so only `nnunet-ext test` can score it."
        )
        raise InputError("\n  ".join([problem, *(notice.text for notice in merged_cautions(case_sets))]))
    return found
