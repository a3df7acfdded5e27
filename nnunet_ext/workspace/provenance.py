"""Which content something was derived from. Dates can't tell: a file may be replaced by one with an older date."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnunet_ext._utils.parallel import for_each_case
from nnunet_ext._utils.storage import file_digest, read_json, write_json
from nnunet_ext.errors import InputError
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.runs import Run, runs_to_protect

_FORMAT = 1
_EXAMPLES_SHOWN = 3
_SETTLED_NANOSECONDS = 50_000_000
"""File systems keep time in ticks, so a file that changed this recently could change again without a new time."""


class Digests:
    """Digests of files' content. A file is read again only if the file system shows that it was touched.

    Unlike a file's date, its inode and the time of its last status change can't be carried over by a copy.
    """

    def __init__(self, cache_file: Path) -> None:
        self._cache_file = cache_file
        self._known: dict[str, list[Any]] = {}
        with suppress(OSError, InputError):
            self._known = read_json(cache_file)

    def of(self, paths: Iterable[Path]) -> dict[Path, str]:
        states = {path: _state(path) for path in paths}
        settled_before = time.time_ns() - _SETTLED_NANOSECONDS
        digests = {}
        for path, state in states.items():
            *known_state, digest = self._known.get(str(path.absolute()), [""])
            if known_state == state:
                digests[path] = digest
        unknown = [path for path in states if path not in digests]
        digests |= dict(zip(unknown, for_each_case(file_digest, unknown, "Reading new files"), strict=True))

        settled = [path for path in unknown if states[path][-1] < settled_before]
        self._known |= {str(path.absolute()): [*states[path], digests[path]] for path in settled}
        if settled:
            with suppress(OSError):  # in a folder that can't be written, the check only takes longer
                self._cache_file.parent.mkdir(parents=True, exist_ok=True)
                write_json(self._cache_file, self._known)
        return digests


def _state(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns]


@dataclass(frozen=True)
class Contents:
    """The training cases of a data set, as a digest of each case's mask and one of its image."""

    masks: Mapping[str, str]
    images: Mapping[str, str] | None = None
    """None if they aren't known."""

    @classmethod
    def read(cls, path: Path) -> "Contents | None":
        if not path.is_file():
            return None
        stored = read_json(path)
        return cls(stored["masks"], stored["images"])

    def write(self, path: Path, **more: Any) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, {"format": _FORMAT, **more, "masks": self.masks, "images": self.images})

    def changes_since(self, before: "Contents") -> list[str]:
        """A line for each kind of difference from earlier contents."""
        shared = self.masks.keys() & before.masks.keys()
        differing = {
            "cases were added": self.masks.keys() - before.masks.keys(),
            "cases were removed": before.masks.keys() - self.masks.keys(),
            "masks have other content": {case for case in shared if self.masks[case] != before.masks[case]},
        }
        if self.images is not None and before.images is not None:
            images = {case for case in shared if self.images.get(case) != before.images.get(case)}
            differing["images have other content"] = images
        return [
            f"{len(cases)} {what}, such as {', '.join(sorted(cases)[:_EXAMPLES_SHOWN])}"
            for what, cases in differing.items()
            if cases
        ]


def digests_of(dataset: StoredDataset) -> Digests:
    """For any of the data set's files, and for those derived from them."""
    return Digests(dataset.provenance / "digests.json")


def raw_contents(dataset: StoredDataset) -> Contents | None:
    """What is in `nnUNet_raw` now, or None where only the preprocessed data is at hand."""
    cases = dataset.raw.training_cases() if dataset.has_raw else {}
    if not cases:
        return None
    digests = digests_of(dataset).of(path for case in cases.values() for path in case.files)
    masks = {name: digests[case.mask] for name, case in cases.items()}
    images = {name: " ".join(digests[path] for path in case.images) for name, case in cases.items()}
    return Contents(masks, images)


def copied_contents(dataset: StoredDataset) -> Contents | None:
    """The masks that the last preprocessing copied, which the final validation and `compare` score against."""
    copies = dataset.copied_masks()
    digests = digests_of(dataset).of(copies.values())
    return Contents({name: digests[path] for name, path in copies.items()}) if copies else None


def trained_contents(run: Run) -> Contents | None:
    """What a run trained on, or None if it has no record of that."""
    return Contents.read(run.contents_file)


def check_same_data(run: Run, now: Contents | None) -> None:
    """Refuse to add to a run's results with other images or masks than it trained on."""
    if now is None or not run.has_results:
        return
    before = trained_contents(run) or copied_contents(run.data)
    if before and (changes := now.changes_since(before)):
        raise InputError(
            "\n  ".join([f"{run.folder} has results, and its data has changed since:", *changes])
            + "\nUndo that, train under a new configuration name, or delete that folder to start again."
        )


def record_contents(run: Run, contents: Contents | None) -> None:
    """Note what a run trains on, once `check_same_data` has passed. Images that are known stay known."""
    recorded = trained_contents(run)
    if contents and (recorded is None or contents.images is not None or contents.changes_since(recorded)):
        contents.write(run.contents_file)


def record_masks_of_older_runs(dataset: StoredDataset) -> None:
    """Before the copied masks are replaced, note them for the runs that have no record of their own."""
    unrecorded = [run for run in runs_to_protect(dataset.name) if run.has_results and not run.contents_file.is_file()]
    if unrecorded and (copied := copied_contents(dataset)):
        for run in unrecorded:
            copied.write(run.contents_file)
