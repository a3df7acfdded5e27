"""The columns that sort cases into subgroups: from `convert`'s record, or from the table of `--cases`."""

from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from nnunet_ext.comparison.case_sets import CaseSet
from nnunet_ext.comparison.subgroup_table import SubgroupTable
from nnunet_ext.errors import InputError, option
from nnunet_ext.workspace.dataset import RawDataset, StoredDataset
from nnunet_ext.workspace.training_cases import known_cases

NOT_GIVEN = "(not given)"
_MOST_VALUES = 30


def subgroup_columns(
    case_sets: Sequence[CaseSet], by: Sequence[str], table: SubgroupTable | None
) -> dict[str, pd.DataFrame]:
    """For each set's title, a row for each case, with those of the columns `by` that the set has."""
    known = {case_set.title: _known_columns(case_set, table) for case_set in case_sets}
    names = {name for columns in known.values() for name in columns}
    for name in by:
        if _plain(name) not in names:
            raise InputError(
                f"No case has a column {name!r}. There are: {', '.join(sorted(names)) or 'none'}. "
                f"Give further ones with {option('--cases', 'cases=')}."
            )
    distinct = {_plain(name): name for name in by}
    return {
        title: pd.DataFrame(
            {name: _subgroups(name, columns[plain]) for plain, name in distinct.items() if plain in columns},
            index=columns.index,
        )
        for title, columns in known.items()
    }


def _known_columns(case_set: CaseSet, table: SubgroupTable | None) -> pd.DataFrame:
    """Under their plain names. The table wins over the data set's record."""
    cases = list(dict.fromkeys(prediction.case for prediction in case_set.predictions))
    raw = StoredDataset(case_set.dataset).raw
    stored, listed = raw.columns(), {}
    if table:
        subject_by_case = {case: case for case in cases} | _read_subjects(raw)
        if not _has_training_set_keys(table, case_set, {case: subject_by_case[case] for case in cases}):
            listed = table.read_cells(cases, subject_by_case)
    rows = [_by_plain_names(stored.get(case, {})) | _by_plain_names(listed.get(case, {})) for case in cases]
    return pd.DataFrame(rows, index=cases)


def _read_subjects(raw: RawDataset) -> dict[str, str]:
    """Return each case's subject. Its `group` is the fallback, since one group holds subjects that share an image."""
    records = raw.read_case_records()
    return {case: record.get("subject_id", record["group"]) for case, record in records.items()}


def _has_training_set_keys(table: SubgroupTable, case_set: CaseSet, subject_by_case: Mapping[str, str]) -> bool:
    """Whether `case_set` is an external test set, and a row matches both it and the training data set."""
    run = case_set.predictions[0].run
    if case_set.dataset == run.dataset:
        return False

    def match_lines(cases: Collection[str], subjects: Collection[str]) -> set[int]:
        return {*table.match_rows(cases), *(() if table.assigns_groups else table.match_rows(subjects))}

    training_lines = match_lines(known_cases(run), _read_subjects(run.data.raw).values())
    return bool(training_lines & match_lines(subject_by_case, subject_by_case.values()))


def _by_plain_names(cells: Mapping[str, str]) -> dict[str, str]:
    return {_plain(name): cell for name, cell in cells.items() if cell}


def _subgroups(name: str, cells: pd.Series) -> pd.Series:
    """Values that differ only in letter case or spaces are one, under the first of their spellings."""
    cells = cells.fillna(NOT_GIVEN)
    values = cells.groupby(cells.map(_plain)).transform("min")
    if values.nunique() > _MOST_VALUES:
        raise InputError(
            f"The column {name!r} has {values.nunique()} different values, past the limit of {_MOST_VALUES}. Add a "
            "column that sorts them into a few classes."
        )
    return values


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
