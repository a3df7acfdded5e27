"""Keeps scores and costs between two reports."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nnunet_ext._utils.storage import read_json, write_json
from nnunet_ext.errors import InputError

Cache = dict[str, Any]
_VERSION = version("nnunet-ext")


def key_of(*inputs: Any) -> str:
    """A key that changes with any of the inputs. A file must be given as the digest of its content."""
    return hashlib.sha256(repr([_VERSION, *inputs]).encode()).hexdigest()[:32]


@contextmanager
def cache_in(path: Path) -> Iterator[Cache]:
    """A dictionary that is written back even if the work is interrupted."""
    cache: Cache = {}
    with suppress(FileNotFoundError, InputError):
        cache = read_json(path)
    size = len(cache)
    try:
        yield cache
    finally:
        if len(cache) > size:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_json(path, cache)
