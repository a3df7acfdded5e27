"""Finds scores of patients or videos that a model has trained on."""

from collections.abc import Collection, Mapping

from nnunet_ext.comparison.case_sets import CaseSet, Kind
from nnunet_ext.comparison.groups import Grouping, read_groups
from nnunet_ext.comparison.methods import Method
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.training_cases import possible_cases, split_cases, validated_cases


def handle_leaks(case_set: CaseSet, grouping: Grouping) -> None:
    """Leave out a test's cases that leak. A cross-validation's can't be, so its methods get a caution."""
    if case_set.test_folds:
        _drop_seen_cases(case_set, grouping)
    else:
        for method in case_set.methods:
            if _divides_a_group(case_set, method, grouping.groups):
                text = f"Leak: the folds of {method.name} divide a patient or video, so its scores are too high."
                case_set.caution(method, Kind.LEAK, text)


def _divides_a_group(case_set: CaseSet, method: Method, groups: Mapping[str, str]) -> bool:
    folds = {(each.run, int(each.fold)) for each in case_set.predictions if each.method == method}
    for run, fold in folds:
        validated = validated_cases(run, fold)
        trained = split_cases(run, fold) or groups.keys() - validated
        if _sharing_a_group(validated, groups, trained, groups):
            return True
    return False


def _drop_seen_cases(case_set: CaseSet, grouping: Grouping) -> None:
    """They are left out for every method, so that all are still scored on the same cases."""
    cases = {prediction.case for prediction in case_set.predictions}
    seen = set[str]()
    for run in {prediction.run for prediction in case_set.predictions}:
        seen |= _seen_by(run, case_set, cases, grouping)
    if not seen:
        return
    text = (
        f"Leak: {len(seen)} of the {len(cases)} cases of {case_set.title} are of patients or videos that were trained "
        f"on, such as {min(seen)}. They are left out."
    )
    for method in case_set.methods:
        case_set.caution(method, Kind.LEFT_OUT, text)
    case_set.predictions = [prediction for prediction in case_set.predictions if prediction.case not in seen]


def _seen_by(run: Run, case_set: CaseSet, cases: Collection[str], grouping: Grouping) -> set[str]:
    trained = possible_cases(run, case_set.test_folds)
    seen = set[str]()
    if case_set.dataset == run.dataset:
        stored = run.data.raw.groups()
        seen |= _sharing_a_group(cases, stored, trained, stored)
    if grouping.table:
        listed, _ = read_groups(grouping.table, trained)
        seen |= _sharing_a_group(cases, grouping.groups, listed, listed)
    return seen


def _sharing_a_group(
    cases: Collection[str], groups: Mapping[str, str], trained: Collection[str], training_groups: Mapping[str, str]
) -> set[str]:
    """Those of the `cases` that are in a group with one of the `trained`. A case without a group is its own."""
    known = {training_groups.get(name, name) for name in trained}
    return {name for name in cases if groups.get(name, name) in known}
