"""A data set as nnU-Net stores it: raw, and preprocessed."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fasteners import InterProcessLock

from nnunet_ext._utils.storage import read_json
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.finding import group_channels
from nnunet_ext.workspace.folders import DATASET_FILE, SPLITS_FILE, folder, folders_with_id
from nnunet_ext.workspace.labels import Labels
from nnunet_ext.workspace.splits import FOLDS, Splits

logger = logging.getLogger(__name__)

_PROVENANCE = ".nnunet_ext"
_held_locks: set[Path] = set()

Part = Literal["Tr", "Ts"]
"""nnU-Net's names for the training cases and the test cases."""


class RawCase(NamedTuple):
    images: list[Path]
    """One for each channel, or one for all."""
    mask: Path

    @property
    def files(self) -> list[Path]:
        return [*self.images, self.mask]


@dataclass(frozen=True)
class RawDataset:
    """A folder in nnU-Net's raw format."""

    folder: Path

    @property
    def description_file(self) -> Path:
        return self.folder / DATASET_FILE

    @property
    def splits_file(self) -> Path:
        """nnU-Net's planner copies it to the preprocessed data."""
        return self.folder / SPLITS_FILE

    @property
    def cases_file(self) -> Path:
        """What `convert` knew of each case."""
        return self.folder / "cases.json"

    @property
    def preview_file(self) -> Path:
        return self.folder / "preview.png"

    def images(self, part: Part) -> Path:
        return self.folder / f"images{part}"

    def references(self, part: Part) -> Path:
        return self.folder / f"labels{part}"

    def has_references(self, part: Part) -> bool:
        return any(self.references(part).glob("[!.]*"))

    def require(self) -> None:
        if not self.description_file.is_file():
            raise InputError(f"This needs the raw data set, but {self.description_file} is missing.")

    def description(self) -> dict[str, Any]:
        self.require()
        return read_json(self.description_file)

    def labels(self) -> Labels:
        return Labels.of(self.description())

    def training_cases(self) -> dict[str, RawCase]:
        """The files that nnU-Net preprocesses, by case. A `dataset.json` may list them, wherever they lie."""
        description = self.description()
        if "dataset" in description:
            return {
                name: RawCase([self._listed(path) for path in case["images"]], self._listed(case["label"]))
                for name, case in description["dataset"].items()
            }
        ending = description["file_ending"]
        cases = {}
        for name, channels in sorted(group_channels(self.images("Tr").glob("*"), ending).items()):
            mask = self.references("Tr") / f"{name}{ending}"
            if not mask.is_file():
                raise InputError(f"{mask} is missing, although its image is in {self.images('Tr')}.")
            cases[name] = RawCase([channels[number] for number in sorted(channels)], mask)
        return cases

    def _listed(self, path: str) -> Path:
        return self.folder / os.path.expandvars(path)

    def groups(self) -> dict[str, str]:
        """The patient or video of each case. Empty for a data set that something else converted."""
        return {name: case["group"] for name, case in self.read_case_records().items()}

    def read_case_records(self) -> dict[str, dict[str, Any]]:
        """Return the content of `cases.json` by case name, or an empty mapping if `convert` didn't write one."""
        return read_json(self.cases_file) if self.cases_file.is_file() else {}

    def columns(self) -> dict[str, dict[str, str]]:
        """What else `convert` kept of each case, such as its diagnosis, by the case's name and then the column's."""
        columns = {}
        for name, case in self.read_case_records().items():
            stratum = {"stratum": case["stratum"]} if case.get("stratum") else {}
            columns[name] = stratum | case.get("columns", {})
        return columns


@dataclass(frozen=True)
class StoredDataset:
    """One data set, across nnU-Net's three folders."""

    name: str
    """Such as `Dataset027_ACDC`."""

    @classmethod
    def find(cls, dataset: int | str) -> "StoredDataset":
        """The data set with this id or name."""
        match = re.fullmatch(r"(-?\d+)|Dataset(\d{3})_.*", str(dataset))
        if not match:
            raise InputError(f"Expected a data set's id or name, such as 27 or Dataset027_ACDC, got {dataset!r}.")
        number = int(match[1] or match[2])
        names = sorted({path.name for path in folders_with_id(number)})
        if not names:
            raise InputError(f"No data set has id {number} in {folder('nnUNet_raw')}. `nnunet-ext convert` makes one.")
        if len(names) > 1:
            raise InputError(f"Id {number} belongs to {' and '.join(names)}. Rename or remove all but one.")
        return cls(names[0])

    @classmethod
    def new(cls, number: int, title: str) -> "StoredDataset":
        """Where a data set with this id and title is to be stored."""
        return cls(f"Dataset{number:03d}_{title}")

    @property
    def id(self) -> int:
        return int(self.name.removeprefix("Dataset")[:3])

    @property
    def raw(self) -> RawDataset:
        return RawDataset(folder("nnUNet_raw") / self.name)

    @property
    def has_raw(self) -> bool:
        """On a cluster there may be only the preprocessed data."""
        return bool(os.environ.get("nnUNet_raw")) and self.raw.description_file.is_file()

    @property
    def preprocessed(self) -> Path:
        return folder("nnUNet_preprocessed") / self.name

    @property
    def results(self) -> Path:
        return folder("nnUNet_results") / self.name

    @property
    def fingerprint_file(self) -> Path:
        return self.preprocessed / "dataset_fingerprint.json"

    @property
    def provenance(self) -> Path:
        """Our notes on what the fingerprint and the files' digests came from."""
        return self.preprocessed / _PROVENANCE

    def data_folder(self, data_identifier: str) -> Path:
        """The preprocessed cases of the configurations with this `data_identifier`."""
        return self.preprocessed / data_identifier

    def source_file(self, data_identifier: str) -> Path:
        """Our note on what those cases came from. It goes with their folder when nnU-Net preprocesses again."""
        return self.data_folder(data_identifier) / _PROVENANCE / "source.json"  # nnU-Net allows no file beside them

    @property
    def is_writable(self) -> bool:
        """Of the preprocessed folder. One that a group shares may not be."""
        return not self.preprocessed.exists() or os.access(self.preprocessed, os.W_OK)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait until no other process is planning or preprocessing. Such blocks may be nested."""
        if self.provenance in _held_locks:
            yield
            return
        if not self.is_writable:
            raise InputError(
                f"{self.preprocessed} lacks something or is out of date, and can't be written. Ask its owner to run "
                "this once, or set nnUNet_preprocessed to a folder of your own."
            )
        lock = InterProcessLock(self.provenance / "lock")
        if not lock.acquire(blocking=False):
            logger.warning("Waiting for another process that is preparing %s.", self.name)
            lock.acquire()
        _held_locks.add(self.provenance)
        try:
            yield
        finally:
            _held_locks.remove(self.provenance)
            lock.release()

    def plans_file(self, plans: str) -> Path:
        return self.preprocessed / f"{plans}.json"

    def plans_files(self) -> list[Path]:
        """Those of all planners."""
        others = (self.fingerprint_file, self.planned_description_file, self.splits_file)
        candidates = sorted(set(self.preprocessed.glob("[!.]*.json")).difference(others))
        return [path for path in candidates if "configurations" in read_json(path)]

    @property
    def planned_description_file(self) -> Path:
        return self.preprocessed / DATASET_FILE

    def planned_description(self) -> dict[str, Any]:
        """The `dataset.json` as it was when the data set was planned. Trainings use this one."""
        return read_json(self.planned_description_file)

    @property
    def copied_references(self) -> Path:
        """Preprocessing copies the training cases' masks here, for the final validation."""
        return self.preprocessed / "gt_segmentations"

    @property
    def validation_references(self) -> Path:
        """The masks that a cross-validation is scored against."""
        return self.copied_references if self.copied_references.is_dir() else self.raw.references("Tr")

    def validation_labels(self) -> Labels:
        """The labels of the `validation_references`."""
        return Labels.of(read_json(self.validation_references.with_name(DATASET_FILE)))

    def preprocessed_cases(self, data_identifier: str) -> list[Path]:
        """Of each case the last file that preprocessing writes."""
        return list(self.data_folder(data_identifier).glob("*.pkl"))

    def is_preprocessed(self, data_identifier: str) -> bool:
        """Whether every training case is there for the configurations with this `data_identifier`."""
        count = min(len(self.preprocessed_cases(data_identifier)), len(self.copied_masks()))
        return count >= self.planned_description()["numTraining"]

    def copied_masks(self) -> dict[str, Path]:
        """The files of `copied_references`, by case."""
        if not self.copied_references.is_dir():
            return {}
        ending = self.planned_description()["file_ending"]
        copies = {path.name.removesuffix(ending): path for path in self.copied_references.glob(f"[!.]*{ending}")}
        return dict(sorted(copies.items()))

    @property
    def splits_file(self) -> Path:
        return self.preprocessed / SPLITS_FILE

    def splits(self) -> Splits:
        """The folds that a training would get now."""
        return Splits.read(self.splits_file)

    def restore_splits(self) -> None:
        """Bring back the raw data set's folds if they are missing, where nnU-Net would draw some that ignore groups."""
        if not self.splits_file.is_file() and self.has_raw and self.raw.splits_file.is_file():
            Splits.read(self.raw.splits_file).write(self.splits_file)

    def ensure_splits(self) -> Splits:
        """The folds. If there are none, store nnU-Net's now, which folds that start together would each write."""
        self.restore_splits()
        if not self.splits_file.is_file():
            from nnunetv2.utilities.crossval_split import generate_crossval_split  # scikit-learn takes a second

            cases = list(self.copied_masks())
            if len(cases) >= FOLDS:  # with fewer, only fold `all` can be trained
                Splits(generate_crossval_split(cases)).write(self.splits_file)
        return self.splits()
