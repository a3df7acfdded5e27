"""openpyxl's private worksheet parser still yields what the table reader needs."""

from contextlib import closing
from datetime import datetime

import openpyxl
from openpyxl.styles import Font

from nnunet_ext.compat.worksheets import MISSING_RESULT, SparseWorksheet


def test_only_stored_cells_and_merged_ranges_are_read(root):
    workbook = openpyxl.Workbook()
    workbook.active.append(["text", datetime(2020, 1, 2), "=1+1"])
    workbook.active.merge_cells("A1:A2")
    workbook.active["XFD1048576"].font = Font(bold=True)
    workbook.save(root / "table.xlsx")
    with closing(openpyxl.load_workbook(root / "table.xlsx", read_only=True)) as saved:
        worksheet = SparseWorksheet(saved.active)
        cells = list(worksheet.iterate_cells())
    assert cells[:3] == [(1, 1, "text"), (1, 2, datetime(2020, 1, 2)), (1, 3, MISSING_RESULT)]
    assert cells[-1] == (1048576, 16384, None) and len(cells) <= 5
    assert [merged.coord for merged in worksheet.merged_ranges] == ["A1:A2"]
