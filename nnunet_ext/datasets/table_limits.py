"""Size limits of a case table. docs/case-tables.md states them."""

from nnunet_ext.errors import InputError

MAX_BYTE_COUNT = 100_000_000
"""Of a CSV file, or of a workbook's uncompressed XML."""
MAX_CELL_COUNT = 5_000_000
"""Rows times columns."""
_HINT = "Save only the cases' rows and the required columns."


def validate_byte_count(byte_count: int) -> None:
    if byte_count > MAX_BYTE_COUNT:
        raise InputError(
            f"has {byte_count / 1e6:.0f} MB of uncompressed data, above the limit of {MAX_BYTE_COUNT / 1e6:.0f} MB. "
            f"{_HINT}"
        )


def validate_cell_count(cell_count: int) -> None:
    if cell_count > MAX_CELL_COUNT:
        raise InputError(f"its rows and columns span more than the limit of {MAX_CELL_COUNT:,} cells. {_HINT}")
