"""Receipts for the files that we write into a user's folder, so that we replace only our own."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from nnunet_ext._utils.storage import file_digest, read_json, replacing, write_json
from nnunet_ext.errors import InputError, option

RECEIPTS = ".nnunet_ext"
_EXAMPLES_SHOWN = 5


class Receipt:
    """The files that were written together for one purpose, such as one case's mask and overlay.

    A file counts as ours only while it has the content that we wrote. A mask that the user has corrected is theirs.

    Args:
        folder: Where the files are.
        name: Tells this receipt from the folder's others. Processes that share a folder don't share receipts.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._folder = folder
        self._path = folder / RECEIPTS / f"{name}.json"

    def foreign(self, names: Iterable[str]) -> list[Path]:
        """Those of the named files that exist and aren't ours. An empty file holds nothing to lose."""
        stored = self._read()["files"]
        paths = [self._folder / name for name in names if not self._is_ours(name, stored.get(name, []))]
        return [path for path in paths if path.exists() and path.stat().st_size]

    def is_current(self, names: Iterable[str], source: str) -> bool:
        """Whether the named files are as we made them from this `source`."""
        stored = self._read()
        return stored["source"] == source and set(names) <= self._own_files()

    def read_provenance(self) -> tuple[str | None, str | None]:
        """Return the `source` and the `input_id` of the last `writing`. Both are None if none of its files is left."""
        stored = self._read()
        has_files = any((self._folder / name).is_file() for name in stored["files"] if not name.startswith(RECEIPTS))
        return (stored["source"], stored.get("input_id")) if has_files else (None, None)

    @contextmanager
    def writing(self, source: str = "", input_id: str | None = None) -> Iterator[Callable[[str], Path]]:
        """Replace the files of the earlier receipt with new ones: with all of them, or with none.

        The block gets a function that turns a file's name into the path at which to write it.

        Args:
            source: Any text that changes with what the files are made from.
            input_id: Any text that identifies the input, and stays the same when the input's content changes.
        """
        unfinished: dict[str, Path] = {}
        with ExitStack() as renames:

            def path_for(name: str) -> Path:
                (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                unfinished[name] = renames.enter_context(replacing(self._folder / name))
                return unfinished[name]

            yield path_for
            new = {name: [file_digest(path)] for name, path in unfinished.items()}
            outdated = self._own_files() - new.keys()
            # Both the old and the new files are ours until the new ones have their names, should we be killed.
            old = self._read()["files"]
            self._write(None, input_id, {name: old.get(name, []) + new.get(name, []) for name in {*old, *new}})
        for name in outdated:
            (self._folder / name).unlink(missing_ok=True)
        self._write(source, input_id, new)

    def _own_files(self) -> set[str]:
        return {name for name, digests in self._read()["files"].items() if self._is_ours(name, digests)}

    def _is_ours(self, name: str, digests: Sequence[str]) -> bool:
        path = self._folder / name
        is_inside = ".." not in path.relative_to(self._folder).parts
        return bool(digests) and is_inside and path.is_file() and file_digest(path) in digests

    def _read(self) -> dict[str, Any]:
        try:
            return read_json(self._path)
        except (FileNotFoundError, InputError):
            return {"source": None, "files": {}}

    def _write(self, source: str | None, input_id: str | None, files: Mapping[str, list[str]]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        write_json(self._path, {"source": source, "input_id": input_id, "files": files})


def refuse_to_replace(foreign: Sequence[Path]) -> None:
    """Raise `InputError` if there are any such files."""
    if foreign:
        examples = ", ".join(path.name for path in foreign[:_EXAMPLES_SHOWN])
        raise InputError(
            f"This would replace {len(foreign)} files in {foreign[0].parent} that nnunet_ext didn't write, or that "
            f"were changed since: {examples}. Choose another folder, or add {option('--force', 'force=True')}."
        )
