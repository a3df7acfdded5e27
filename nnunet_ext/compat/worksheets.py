"""Sparse access to a worksheet, through openpyxl's private parser.

openpyxl's public API either creates a cell for every position up to the last formatted or merged one or, in read-only
mode, omits the merged ranges.
"""

from collections.abc import Iterator
from typing import Any

from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

MISSING_RESULT = object()
"""The value of a formula that was saved without being evaluated."""


class SparseWorksheet:
    """The cells that a worksheet's XML contains. The workbook must be open with `read_only=True`."""

    def __init__(self, worksheet: Any) -> None:
        self._worksheet = worksheet
        self.merged_ranges: list[Any] = []
        """openpyxl's `CellRange` objects. Set once `iterate_cells` is exhausted, since they follow the cells."""

    def iterate_cells(self) -> Iterator[tuple[int, int, object]]:
        """Yield the row number, the column number and the value of each cell. A formula yields its cached result."""
        workbook = self._worksheet.parent
        with self._worksheet._get_source() as source:
            parser = _ResultParser(
                source,
                self._worksheet._shared_strings,
                data_only=True,
                epoch=workbook.epoch,
                date_formats=workbook._date_formats,
                timedelta_formats=workbook._timedelta_formats,
            )
            for _, cells in parser.parse():
                for cell in cells:
                    yield cell["row"], cell["column"], cell["value"]
        self.merged_ranges = list(parser.merged_cells.mergeCell) if parser.merged_cells else []


class _ResultParser(WorkSheetParser):
    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        # The type "str" without a value is a formula whose result is the empty string.
        if cell["value"] is None and element.get("t") != "str" and element.find(FORMULA_TAG) is not None:
            cell["value"] = MISSING_RESULT
        return cell
