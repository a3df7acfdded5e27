"""The patient or video of each case: from `convert`'s record, or from the table of `--cases`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nnunet_ext.comparison.case_sets import CaseSet
from nnunet_ext.datasets.case_table import apply_table
from nnunet_ext.datasets.description import Case
from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.finding import images_in
from nnunet_ext.imaging.formats import stem
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.training_cases import known_cases

_MOST_PROBLEMS_SHOWN = 10


@dataclass(frozen=True)
class Grouping:
    """Of one set of cases."""

    groups: dict[str, str]
    """The group of every case that has a reference mask."""
    table: Path | None
    """Where they come from, unless it is the data set's own record."""
    cautions: Sequence[str] = ()


def group_cases(case_sets: Sequence[CaseSet], table: Path | None) -> list[Grouping]:
    """A grouping for each set. The table must list either all of a set's cases or none, and some of one set."""
    groupings, unused = [], []
    for case_set in case_sets:
        names = [stem(path.name) for path in images_in(case_set.references).values()]
        listed, problems = read_groups(table, names) if table else ({}, [])
        cautions = []
        if doubtful := namesakes(case_set, listed):
            listed = {}
            cautions.append(
                f"{table} isn't applied to {case_set.dataset}, whose cases have the names of training cases, such as "
                f"{min(doubtful)}. Give that data set its groups when you convert it."
            )
        if listed and problems:
            raise InputError("\n".join(problems[:_MOST_PROBLEMS_SHOWN]))
        if listed:
            groupings.append(Grouping(listed, table))
        else:
            stored = StoredDataset(case_set.dataset).raw.groups()
            cautions += _missing_groups(case_set.dataset, stored, names)
            groupings.append(Grouping({name: stored.get(name, name) for name in names}, None, cautions))
            unused += problems
    if table and not any(grouping.table for grouping in groupings):
        raise InputError("\n".join([f"{table} gives no case its group.", *unused[:_MOST_PROBLEMS_SHOWN]]))
    return groupings


def read_groups(table: Path, names: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """The groups of those of the cases that the table lists, and its problems."""
    cases, problems = apply_table(table, [Case(name, Path(name), Path(name), "") for name in names], other_rows=True)
    return {case.name: case.group for case in cases if case.group}, problems


def namesakes(case_set: CaseSet, listed: Collection[str]) -> set[str]:
    """Listed cases of another data set that are named like the runs' own, so that a row could mean either."""
    run = case_set.predictions[0].run
    if not listed or case_set.dataset == run.dataset:
        return set()
    return known_cases(run).intersection(listed)


def _missing_groups(dataset: str, stored: dict[str, str], names: Sequence[str]) -> Iterator[str]:
    # Without groups, `convert` names a case's group after the case, or after another case that has the same image.
    ungrouped = sum(stored[name] in stored for name in names if name in stored)
    unknown = sum(name not in stored for name in names)
    if 2 * (ungrouped + unknown) > len(names):
        which = "so each case counts as one"
    elif unknown:
        which = f"for {unknown} of the cases, so each of those counts as one"
    else:
        return
    yield (
        f"{dataset} names no patients or videos, {which}. If some belong together, the intervals are too narrow and "
        f"the folds may leak: give their groups with {option('--cases', 'cases=')}."
    )
