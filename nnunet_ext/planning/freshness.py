"""Keeps the fingerprint and the preprocessed data true to the raw data set, by redoing what has gone out of date.

The planned spacing, patch and network stay. They remain valid choices, and planning again would reset the user's `2d`.
"""

import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext._utils.storage import read_json, write_json
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import stem
from nnunet_ext.planning import stock
from nnunet_ext.planning.whole_images import resizes_whole_images
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.provenance import Contents, copied_contents, raw_contents, record_masks_of_older_runs
from nnunet_ext.workspace.runs import runs_to_protect

logger = logging.getLogger(__name__)

INTENSITIES = "foreground_intensity_properties_per_channel"
_OF_DESCRIPTION = ("channel_names", "modality", "labels", "regions_class_order", "file_ending", "numTraining")


@dataclass(frozen=True)
class _Product:
    """Something that nnU-Net derives from the raw data set."""

    files: Sequence[Path]
    note: Path
    """Where we keep what it was made from."""
    settings: Mapping[str, Any]
    """What shapes it besides the images and masks."""

    def is_current(self, dataset: StoredDataset, now: Contents) -> bool:
        if not self.files:
            return False
        if made_from := Contents.read(self.note):
            same_settings = json.dumps(read_json(self.note)["settings"]) == json.dumps(self.settings)
            return same_settings and not now.changes_since(made_from)
        # nnU-Net's own commands leave no note. Their work is current if no source has been touched since.
        made_at = min(path.stat().st_mtime_ns for path in self.files)
        sources = [path for case in dataset.raw.training_cases().values() for path in case.files]
        if any(_touched_at(path, dataset) > made_at for path in [*sources, dataset.raw.description_file]):
            return False
        with suppress(OSError):  # in a folder that can't be written, we ask the files again next time
            self.made_from(now)
        return True

    def made_from(self, contents: Contents) -> None:
        contents.write(self.note, settings=self.settings)


def _touched_at(path: Path, dataset: StoredDataset) -> int:
    """A copy can keep an old date, but not an old time of its last status change.

    Making files read-only changes that time too. For those, the dates and the masks' copies have to tell.
    """
    status = path.stat()
    return max(status.st_mtime_ns, status.st_ctime_ns) if dataset.is_writable else status.st_mtime_ns


def ensure_plans(dataset: StoredDataset, identifier: str) -> dict[str, Any]:
    """Return the plans, after fingerprinting and planning if they are missing."""
    path = dataset.plans_file(identifier)
    with dataset.locked() if dataset.is_writable or not path.is_file() else nullcontext():
        if not path.is_file() or not dataset.fingerprint_file.is_file():
            stock.require_planner(path, identifier)
            dataset.raw.require()
            ensure_fingerprint(dataset, raw_contents(dataset))
        if not path.is_file():
            stock.plan(dataset, identifier)
        dataset.restore_splits()
        return read_json(path)


def ensure_preprocessed(dataset: StoredDataset, identifier: str, name: str) -> None:
    """Leave the configuration `name` with data that comes from the raw data set as it is now."""
    now = raw_contents(dataset)
    ensure_fingerprint(dataset, now)
    ensure_cases(dataset, identifier, name, now)


def ensure_fingerprint(dataset: StoredDataset, now: Contents | None) -> None:
    """Redo the fingerprint, and what the plans hold of it, unless it comes from `now`."""

    def is_current() -> bool:
        if now is None:
            return dataset.fingerprint_file.is_file()
        return _fingerprint(dataset).is_current(dataset, now)

    if is_current():
        return
    with dataset.locked():
        if is_current():  # another process was first
            return
        before = read_json(dataset.fingerprint_file) if dataset.fingerprint_file.is_file() else None
        if before and now:
            _announce_redoing(dataset, "fingerprint")
            _check_splits(dataset, now)
        stock.extract_fingerprint(dataset)
        if before:
            write_json(dataset.planned_description_file, dataset.raw.description())
            _update_intensities(dataset, before[INTENSITIES])
        if now:
            _fingerprint(dataset).made_from(now)


def ensure_cases(dataset: StoredDataset, identifier: str, name: str, now: Contents | None) -> None:
    """Preprocess the configuration `name`, unless every case is there and comes from `now`."""
    plans = read_json(dataset.plans_file(identifier))
    configuration = PlansManager(plans).get_configuration(name).configuration
    data_identifier = configuration["data_identifier"]

    def cases() -> _Product:
        files = dataset.preprocessed_cases(data_identifier)
        return _Product(files, dataset.source_file(data_identifier), _preprocessing(dataset, plans, configuration))

    def is_current() -> bool:
        if not dataset.is_preprocessed(data_identifier):
            return False
        return now is None or (cases().is_current(dataset, now) and _copies_are_current(dataset, now))

    if is_current():
        return
    with dataset.locked():
        if is_current():  # another process was first
            return
        dataset.raw.require()
        if now and dataset.is_preprocessed(data_identifier):
            _announce_redoing(dataset, f"preprocessed data of {name}")
        if now and not _copies_are_current(dataset, now):  # nnU-Net would copy only masks with a newer date
            record_masks_of_older_runs(dataset)
            shutil.rmtree(dataset.copied_references)
        stock.preprocess(dataset, identifier, name)
        if now:
            cases().made_from(now)


def _fingerprint(dataset: StoredDataset) -> _Product:
    files = [dataset.fingerprint_file] if dataset.fingerprint_file.is_file() else []
    description = dataset.raw.description()
    settings = {key: description.get(key) for key in _OF_DESCRIPTION}
    return _Product(files, dataset.provenance / "fingerprint.json", settings)


def _preprocessing(
    dataset: StoredDataset, plans: Mapping[str, Any], configuration: Mapping[str, Any]
) -> dict[str, Any]:
    """What of the plans can change under preprocessed data, as when the data set is planned again."""
    settings = {key: plans[key] for key in ("transpose_forward", "image_reader_writer")}
    settings |= {key: configuration[key] for key in ("normalization_schemes", "use_mask_for_norm")}
    settings["labels"] = dataset.planned_description()["labels"]
    if not resizes_whole_images(configuration):
        settings["spacing"] = configuration["spacing"]
    if _uses_intensities(configuration):
        settings[INTENSITIES] = plans[INTENSITIES]
    return settings


def _uses_intensities(configuration: Mapping[str, Any]) -> bool:
    return "CTNormalization" in configuration.get("normalization_schemes", ())


def _copies_are_current(dataset: StoredDataset, now: Contents) -> bool:
    copied = copied_contents(dataset)
    return copied is None or not now.changes_since(copied)


def _update_intensities(dataset: StoredDataset, before: Mapping[str, Any]) -> None:
    """A CT's window comes from inside its masks. One that the user has edited, or taken from other data, stays."""
    for path in dataset.plans_files():
        plans = read_json(path)
        if plans[INTENSITIES] == before and any(map(_uses_intensities, plans["configurations"].values())):
            write_json(path, plans | {INTENSITIES: read_json(dataset.fingerprint_file)[INTENSITIES]})


def _announce_redoing(dataset: StoredDataset, what: str) -> None:
    for run in runs_to_protect(dataset.name):
        if any(fold.busy() for fold in run.folds()):
            raise InputError(
                f"The {what} must be redone, since {dataset.raw.folder} or the plans have changed, but {run.name} is "
                "training on this data set. Wait for it, or stop it first."
            )
    logger.warning("Redoing the %s, since %s or the plans have changed.", what, dataset.raw.folder)


def _check_splits(dataset: StoredDataset, now: Contents) -> None:
    """A new case that no fold lists would be left out in silence."""
    splits, copied = dataset.splits(), copied_contents(dataset)
    if not splits or copied is None:
        return
    listed, present = splits.cases(), set(map(stem, now.masks))
    unlisted = present - set(map(stem, copied.masks)) - listed
    if differing := sorted(unlisted | (listed - present)):
        raise InputError(
            f"{len(differing)} cases were added to or removed from {dataset.raw.folder}, such as {differing[0]}, and "
            f"{dataset.splits_file} doesn't reflect that. Edit it, or convert the data under a new id."
        )
