"""Reads the table of `--cases` for `--by`, and determines whether its rows identify cases or subjects."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PureWindowsPath

from nnunet_ext.datasets.spreadsheets import read_sheet
from nnunet_ext.datasets.table_columns import named_columns
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import stem

_FILE_HEADER = re.compile(r"\W*(?:image|file)", re.IGNORECASE)


class SubgroupTable:
    """A CSV file or workbook whose key column is `case` or, if there is none, `group`, under any of their headers."""

    def __init__(self, path: Path) -> None:
        sheet = read_sheet(
            path, lambda cells: sum(map(bool, cells)) > 1 and not {"case", "group"}.isdisjoint(named_columns(cells))
        )
        if sheet is None:
            raise InputError(f"{path}: expected a table with the column `case` or `patient`, and at least one more.")
        columns = named_columns(sheet.header)
        self._sheet = sheet
        self._has_case_column = "case" in columns
        self._key_index = columns["case" if self._has_case_column else "group"]
        self.assigns_groups = self._has_case_column and "group" in columns

    def match_rows(self, names: Iterable[str]) -> dict[int, str]:
        """Map each line number to the one of `names` that its key identifies. Other lines are omitted."""
        exact_names, names_by_key = {}, defaultdict(list)
        for name in set(names):
            exact_names[name.casefold()] = [name]
            names_by_key[_normalize_key(name)].append(name)
        matches = {}
        for line, row in self._sheet.rows.items():
            key = stem(PureWindowsPath(row[self._key_index]).name)  # PureWindowsPath splits at both kinds of slash
            candidates = exact_names.get(key.casefold()) or names_by_key[_normalize_key(key)]
            if len(candidates) == 1:
                matches[line] = candidates[0]
        return matches

    def read_cells(self, cases: Collection[str], subject_by_case: Mapping[str, str]) -> dict[str, dict[str, str]]:
        """Return the cells of each of `cases`, by header: those of its own rows, or else of its subject's.

        Args:
            cases: The cases to look up.
            subject_by_case: The subject of every case in the data set, including `cases`.

        Raises:
            InputError: The keys may identify either cases or subjects, with different results.
        """
        case_by_line = self.match_rows(subject_by_case) if self._has_case_column else {}
        subject_by_line = self.match_rows(subject_by_case.values())
        conflicts = [
            line
            for line, case in case_by_line.items()
            if subject_by_line.get(line) not in (None, subject_by_case[case])
        ]
        if conflicts:
            header = self._sheet.header[self._key_index]
            subjects = {subject_by_case[case] for case in cases}
            has_case_keys = self.assigns_groups or _FILE_HEADER.match(header)
            if has_case_keys or self._is_only_match(case_by_line, cases, subject_by_line):
                subject_by_line = {}
            elif self._is_only_match(subject_by_line, subjects, case_by_line):
                case_by_line = {}
            else:
                line = conflicts[0]
                raise InputError(
                    f"{self._sheet.path}, line {line}: {self._sheet.rows[line][self._key_index]!r} is both the id of a "
                    f"patient and the name of another patient's case. Rename the column {header!r} to `patient` if its "
                    "rows are patients, or to `image` if they are cases."
                )
        headers = {index: header.lstrip("# ") for index, header in enumerate(self._sheet.header)}
        cells_by_case = self._sheet.merge_rows(case_by_line, headers)
        cells_by_subject = self._sheet.merge_rows(subject_by_line, headers)
        return {case: cells_by_case.get(case) or cells_by_subject.get(subject_by_case[case], {}) for case in cases}

    def _is_only_match(self, matches: Mapping[int, str], names: Iterable[str], alternative: Mapping[int, str]) -> bool:
        """Whether `matches` covers every row and all `names`, while the `alternative` matches leave a row out."""
        return len(alternative) < len(matches) == len(self._sheet.rows) and set(names) <= set(matches.values())


def _normalize_key(text: str) -> str:
    """Undo what spreadsheets do to a number (leading zeros, `.0`), and differences in letter case and spaces."""
    number = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", text)
    return number[1] if number else " ".join(text.casefold().split())
