"""CSV files that are safe to open in a spreadsheet."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from nnunet_ext._utils.storage import replacing


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """A spreadsheet would run text that starts with = + - or @, so that gets an apostrophe in front."""
    inert = frame.map(_as_text).rename(columns=_as_text)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        inert.to_csv(partial, index=False)


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell
