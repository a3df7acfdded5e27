"""The sheets of an Excel workbook as rows of text, in time and memory proportional to the non-empty cells."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import openpyxl
from openpyxl.utils import get_column_letter

from nnunet_ext.compat.worksheets import MISSING_RESULT, SparseWorksheet
from nnunet_ext.datasets.table_limits import validate_byte_count, validate_cell_count

IGNORED_SHEET_PREFIX = "#"


class Worksheet:
    """One sheet, without its empty rows and columns. Each cell of a merged range has the range's value."""

    def __init__(self, worksheet: Any) -> None:
        self.unevaluated_formula: str | None = None
        """The coordinate of the first formula that has no cached result."""
        source = SparseWorksheet(worksheet)
        values = self._read_values(source)
        row_numbers = sorted(values)
        column_numbers = sorted(set().union(*values.values()))
        validate_cell_count(len(row_numbers) * len(column_numbers))

        merged_cell_count = 0
        for merged in source.merged_ranges:
            text = values.get(merged.min_row, {}).get(merged.min_col, "")
            merged_rows = _select_range(row_numbers, merged.min_row, merged.max_row)
            merged_columns = _select_range(column_numbers, merged.min_col, merged.max_col)
            merged_cell_count += len(merged_rows) * len(merged_columns)
            validate_cell_count(merged_cell_count)
            for row in merged_rows:
                values[row].update(dict.fromkeys(merged_columns, text))
        self.rows = {row: [values[row].get(column, "") for column in column_numbers] for row in row_numbers}
        """By row number."""

    def _read_values(self, source: SparseWorksheet) -> dict[int, dict[int, str]]:
        """Return the non-empty cells by row number and column number."""
        values: dict[int, dict[int, str]] = defaultdict(dict)
        for row, column, value in source.iterate_cells():
            if value is MISSING_RESULT:
                self.unevaluated_formula = self.unevaluated_formula or f"{get_column_letter(column)}{row}"
            elif text := _format_value(value):
                values[row][column] = text
        return values


def read_worksheets(path: Path) -> dict[str, Worksheet]:
    """Return the non-empty sheets by title, except those whose title starts with `IGNORED_SHEET_PREFIX`."""
    with ZipFile(path) as archive:
        validate_byte_count(sum(member.file_size for member in archive.infolist() if member.filename.endswith(".xml")))
    worksheets = {}
    cell_count = 0
    with closing(openpyxl.load_workbook(path, read_only=True, keep_links=False)) as workbook:
        for source in workbook.worksheets:
            if source.title.startswith(IGNORED_SHEET_PREFIX):
                continue
            worksheet = Worksheet(source)
            cell_count += sum(map(len, worksheet.rows.values()))
            validate_cell_count(cell_count)
            if worksheet.rows:
                worksheets[source.title] = worksheet
    return worksheets


def _select_range(sorted_numbers: list[int], first: int, last: int) -> list[int]:
    return sorted_numbers[bisect_left(sorted_numbers, first) : bisect_right(sorted_numbers, last)]


def _format_value(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()
