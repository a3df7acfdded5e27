"""A table's cells as text, from a CSV file or an Excel workbook."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from charset_normalizer import from_bytes

from nnunet_ext.datasets.table_limits import validate_byte_count, validate_cell_count
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import has_ending
from nnunet_ext.imaging.io import reading

_DELIMITERS = ",;\t|"

_Lines = Iterator[tuple[int, list[str]]]
"""Each line's number and cells."""


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    rows: dict[int, list[str]]
    """Those that aren't empty, by line number. Each is as long as the header."""
    other_sheets: Mapping[str, Sequence[Sequence[str]]] = field(default_factory=dict)
    """The rows of a workbook's other non-empty sheets, by title."""

    def cells(self, position: int) -> list[str]:
        """One column's cells, without the empty ones."""
        return [row[position] for row in self.rows.values() if row[position]]

    def merge_rows(self, name_by_line: Mapping[int, str], headers: Mapping[int, str]) -> dict[str, dict[str, str]]:
        """Return each name's cells by header, for those `headers` (by column index) that aren't empty.

        A name with several rows, such as one for each lesion, gets all their values: `benign / malignant`.
        """
        values: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for line, name in name_by_line.items():
            for index, header in headers.items():
                if header:
                    values[name][header].add(self.rows[line][index])
        return {
            name: {header: " / ".join(sorted(filter(None, cells))) for header, cells in cells_by_header.items()}
            for name, cells_by_header in values.items()
        }


def read_sheet(path: Path, is_header: Callable[[Sequence[str]], bool]) -> Sheet | None:
    """The table below the first line that `is_header`, if there is one. A title may stand above it."""
    with reading(path):
        if has_ending(path, r"\.(?:xls|ods|numbers)"):
            raise InputError("save it as .xlsx or as CSV.")
        if has_ending(path, r"\.xls[xm]"):
            return _read_workbook(path, is_header)
        validate_byte_count(path.stat().st_size)
        # No legacy code page: a table has too little non-ASCII text to tell them apart, and a wrong one garbles it.
        decoded = from_bytes(path.read_bytes(), threshold=1, cp_isolation=["utf_8", "utf_16"]).best()
        if decoded is None:
            raise InputError(
                "its encoding isn't UTF-8 or UTF-16, and the file doesn't state its code page (such as Windows-1252, "
                'Windows-1251 or Shift-JIS). Save it as "CSV UTF-8" or as .xlsx.'
            )
        text = str(decoded).lstrip("\ufeff")
        for delimiter in _DELIMITERS:
            if sheet := _below_header(path, _csv_lines(text, delimiter), is_header):
                return sheet
        return None


def _csv_lines(text: str, delimiter: str) -> _Lines:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]


def _read_workbook(path: Path, is_header: Callable[[Sequence[str]], bool]) -> Sheet | None:
    from nnunet_ext.datasets.workbooks import IGNORED_SHEET_PREFIX, read_worksheets  # openpyxl is slow to import

    worksheets = read_worksheets(path)
    sheets = {}
    for title, worksheet in worksheets.items():
        if sheet := _below_header(path, iter(worksheet.rows.items()), is_header):
            sheets[title] = sheet
    if not sheets:
        return None
    if len(sheets) > 1:
        raise InputError(
            f"has cases on the sheets {' and '.join(map(repr, sheets))}. Put all on one, with a `split`, or prefix a "
            f"sheet's title with {IGNORED_SHEET_PREFIX} to ignore it."
        )

    [(title, sheet)] = sheets.items()
    if coordinate := worksheets.pop(title).unevaluated_formula:
        raise InputError(f"the formula in {coordinate} has no result. Open the file in a spreadsheet, and save it.")
    return replace(sheet, other_sheets={title: list(other.rows.values()) for title, other in worksheets.items()})


def _below_header(path: Path, lines: _Lines, is_header: Callable[[Sequence[str]], bool]) -> Sheet | None:
    for _, header in lines:
        if is_header(header):
            break
    else:
        return None
    rows = {}
    width = len(header)
    for number, cells in lines:
        if any(cells):
            rows[number] = cells
            width = max(width, len(cells))  # cells to the right of the header are a column without a name
            validate_cell_count(len(rows) * width)
    for cells in [header, *rows.values()]:
        cells += [""] * (width - len(cells))
    return Sheet(path, header, rows)
