"""The table of `--cases`: each case's group, its fold, and whether it is for testing."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from nnunet_ext.datasets.description import Case, Role
from nnunet_ext.datasets.split_names import parse_role
from nnunet_ext.datasets.table_columns import (
    NO,
    YES,
    Table,
    check_other_columns,
    read_table,
    require_group_column,
    validate_other_sheets,
)
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom import is_dicom
from nnunet_ext.imaging.formats import stem
from nnunet_ext.workspace.subjects import make_pseudonym, normalize_subject_id

_MISSING_VALUE = re.compile(r"(?i)|n/?a|nan|none|null|unknown|[-?]+|#(?:n/a|[a-z/0]+[!?])")
"""Includes a spreadsheet's error values, such as `#REF!`."""
_ROUNDED_NUMBER = re.compile(r"(?i)\d(?:[.,]\d+)?e\+\d+")
_FOLD = re.compile(r"(?:fold[ _-]?)?(\d+)(?:[.,]0+)?", re.IGNORECASE)


class _CaseFinder:
    """Finds a case by its name as typed, or else as a spreadsheet has changed it."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._exact = {stem(case.image.name).casefold(): case for case in cases if case.name in case.image.name}
        self._exact |= {case.name.casefold(): case for case in cases}
        self._loose: dict[str, list[Case]] = defaultdict(list)
        for case in cases:
            self._loose[_comparable(case.name)].append(case)

    def matches(self, cell: str) -> list[Case]:
        name = stem(PureWindowsPath(cell).name)  # PureWindowsPath splits at both kinds of slash
        if name.casefold() in self._exact:
            return [self._exact[name.casefold()]]
        return self._loose[_comparable(name)]


def apply_table(path: Path, cases: Sequence[Case], *, other_rows: bool = False) -> tuple[list[Case], list[str]]:
    """Give the cases the table's groups, roles and folds.

    Args:
        path: A CSV file or a workbook.
        cases: Those that have files.
        other_rows: The table is read for its groups alone, and may name further cases.

    Returns:
        The cases, and the problems.
    """
    try:
        images = [case.image for case in cases]
        table = read_table(path, is_dicom=not other_rows and _are_dicom(images))
        if other_rows:
            require_group_column(table)
            of_groups: dict[str, int] = {
                name: place for name, place in table.columns.items() if name in ("case", "group")
            }
            table = replace(table, columns=of_groups)
        else:
            validate_table(table, images)
    except InputError as error:
        return list(cases), [str(error)]

    finder = _CaseFinder(cases)
    position = table.columns["case"] if "case" in table.columns else min(table.images.values())
    by_line, problems = {}, []
    for line, row in table.sheet.rows.items():
        matches = finder.matches(row[position])
        if len(matches) == 1:
            by_line[line] = matches[0]
        elif matches or not other_rows:
            problems.append(f"{path}, line {line}: no one image with a mask is named {row[position]!r}.")
    listed, more = apply_rows(table, by_line)

    unknown: list[str] = [column for column in ("group", "fold") if column in table.columns]
    if not other_rows and any(case.role == "train" for case in listed.values()):
        unknown.append("split")  # unlike a list of test cases, one of training cases says nothing about the rest
    for case in cases:
        if unknown and case.name not in listed:
            more.append(f"{case.image}: {path.name} has no row for it, so its {unknown[0]} is unknown.")
    return [listed.get(case.name, case) for case in cases], problems + more


def validate_table(table: Table, images: Sequence[Path]) -> None:
    """Reject a table for `convert` if ignoring or guessing a part of it could cause a leak.

    Args:
        table: The parsed table.
        images: The cases' images. DICOM series need no `group` column, since their PatientID is their group.
    """
    if not _are_dicom(images):
        require_group_column(table)
    check_other_columns(table)
    validate_other_sheets(table)


def _are_dicom(images: Sequence[Path]) -> bool:
    return all(image.is_dir() or is_dicom(image) for image in images)


def _find_ambiguous_cells(table: Table, lines: Iterable[int]) -> list[str]:
    """Report an empty cell in a column that marks training cases explicitly: it may repeat the value above it."""
    if "fold" in table.columns:  # its cell is required, and decides for such a row
        return []
    rows = {line: table.known_cells(table.sheet.rows[line]) for line in lines}
    problems = []
    for column in sorted(table.columns.keys() & {"split", "test", "validation"}):
        values = {cells[column] for cells in rows.values()}
        if "" in values and any(parse_role(value) == "train" or _comparable(value) in NO for value in values - {""}):
            line = next(line for line, cells in rows.items() if not cells[column])
            problems.append(
                f"{table.path}, line {line}: {table.sheet.header[table.columns[column]]!r} is empty, although other "
                "rows mark training cases explicitly. Fill every cell. Saving merged cells as CSV keeps only the first."
            )
    return problems


def apply_rows(table: Table, by_line: Mapping[int, Case]) -> tuple[dict[str, Case], list[str]]:
    """Give each line's case what that line says. Returns the cases by their names, and the problems."""
    listed: dict[str, Case] = {}
    problems = _find_ambiguous_cells(table, by_line)
    is_private = "group" in table.columns and table.has_person_names("group")
    groups = _assign_groups(table, is_private=is_private) if "group" in table.columns else {}
    for line, case in by_line.items():
        try:
            cells = table.known_cells(table.sheet.rows[line])
            if groups:
                case = _apply_group(case, cells["group"], groups[line], is_private=is_private)
            case = _apply_row(case, cells)
        except InputError as error:
            problems.append(f"{table.path}, line {line}: {error}")
        if listed.setdefault(case.name, case) != case:
            problems.append(f"{table.path}, line {line}: {case.name!r} is listed before, with something else.")
    name_by_line = {line: case.name for line, case in by_line.items()}
    for name, cells in table.sheet.merge_rows(name_by_line, table.kept_columns()).items():
        listed[name] = replace(listed[name], columns=cells)
    return listed, problems or _fold_problems(table.path, listed.values())


def _assign_groups(table: Table, *, is_private: bool) -> dict[int, str]:
    """Return the group for each line number: the first spelling of its subject or, if `is_private`, a pseudonym."""
    group_by_subject: dict[str, str] = {}
    groups = {}
    for line, row in table.sheet.rows.items():
        spelling = _comparable(row[table.columns["group"]])
        group = make_pseudonym(line) if is_private else spelling
        subject = _normalize_person_name(spelling) if is_private else normalize_subject_id(spelling)
        groups[line] = group_by_subject.setdefault(subject, group)
    return groups


def _normalize_person_name(name: str) -> str:
    """Also ignore the order of the words, so that `Meier, Anna` equals `Anna Meier`."""
    tokens = normalize_subject_id(name).split("-")
    word_count = len(list(takewhile(lambda token: not token.isdigit(), tokens)))
    return "-".join([*sorted(tokens[:word_count]), *tokens[word_count:]])


def _apply_group(case: Case, cell: str, group: str, *, is_private: bool) -> Case:
    if _MISSING_VALUE.fullmatch(cell):
        raise InputError(f"{case.name!r} has no group: the cell is {cell!r}.")
    if _ROUNDED_NUMBER.fullmatch(cell):
        raise InputError(f"group is {cell!r}, an id that a spreadsheet has rounded. Format the column as text.")
    if is_private:
        names = {normalize_subject_id(_comparable(cell)), _normalize_person_name(_comparable(cell))}
        return replace(case, group=group, private_subject_ids=(*case.private_subject_ids, *sorted(names)))
    return replace(case, group=group, subject_id=group)


def _apply_row(case: Case, cells: Mapping[str, str]) -> Case:
    role = _role(cells) or case.role
    if "fold" not in cells or role == "test":
        return replace(case, role=role)
    if number := _FOLD.fullmatch(cells["fold"]):
        return replace(case, role="train", fold=int(number[1]))
    if fold_role := parse_role(cells["fold"]):  # some call the split a fold
        return replace(case, role=fold_role)
    raise InputError(f"fold is {cells['fold']!r}. Give the number of the fold that validates on this case, or `test`.")


def _role(cells: Mapping[str, str]) -> Role | None:
    """Whatever keeps a case further from training wins."""
    split = parse_role(cells.get("split") or "train")
    if split is None:
        raise InputError(f"split is {cells['split']!r}. Use train, val or test.")
    if _says_yes(cells, "test") or split == "test":
        return "test"
    if _says_yes(cells, "validation") or split == "validation":
        return "validation"
    if "train" in cells and not _says_yes(cells, "train"):
        return "test"
    return None


def _says_yes(cells: Mapping[str, str], column: str) -> bool:
    cell = _comparable(cells.get(column, ""))
    if cell not in (*YES, *NO, column):
        raise InputError(f"{column} is {cells[column]!r}. Use yes or no.")
    return cell not in NO


def _fold_problems(path: Path, cases: Iterable[Case]) -> list[str]:
    folds = {case.fold for case in cases if case.role != "test"}
    if folds <= {None}:
        return []
    if None in folds:
        return [f"{path}: `fold` has a number for some training cases, and a word for others. Number them all."]
    if len(folds) == 1:
        return [f"{path}: `fold` names one fold, which would have no case to train on. Give two or more."]
    return []


def _comparable(text: str) -> str:
    """Spreadsheets drop leading zeros and add `.0`, and people vary letter case and spaces."""
    number = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", text)
    return number[1] if number else " ".join(stem(text).casefold().split())
