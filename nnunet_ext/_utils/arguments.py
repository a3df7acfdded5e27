"""The forms in which public functions take paths and names."""

import os
from collections.abc import Iterable

PathLike = str | os.PathLike[str]
Names = str | Iterable[str]
"""One name, or several."""


def as_names(names: Names) -> list[str]:
    """A lone name is one name, and not a sequence of letters."""
    return [names] if isinstance(names, str) else list(names)
