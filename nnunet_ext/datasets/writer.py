"""Writes a described data set in nnU-Net's raw format: all of it, or nothing.

The first pass reads and checks every case, writes its image and surveys its mask. The classes and the common picture
format are known only then, so a second pass writes the labels, and rewrites the few images that are in another format.
"""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from nnunet_ext._utils.parallel import for_each_case
from nnunet_ext._utils.storage import write_json
from nnunet_ext.datasets import checks, splits
from nnunet_ext.datasets.checks import Staged
from nnunet_ext.datasets.description import Case, Dataset
from nnunet_ext.datasets.reading import read_case
from nnunet_ext.datasets.summary import Conversion, write_preview
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.class_finding import choose_classes
from nnunet_ext.imaging.classes import Classes
from nnunet_ext.imaging.ct_values import scale_of_scan
from nnunet_ext.imaging.image import Grid, Image
from nnunet_ext.imaging.io import read_image, silence_readers, write_image
from nnunet_ext.imaging.mask_survey import survey
from nnunet_ext.imaging.masks import runs
from nnunet_ext.imaging.orientation import Layout, in_layout
from nnunet_ext.imaging.originals import ORIGINAL_LABELS, Originals
from nnunet_ext.imaging.twins import twin_digest
from nnunet_ext.workspace.dataset import Part, RawDataset, StoredDataset
from nnunet_ext.workspace.folders import folders_with_id
from nnunet_ext.workspace.labels import FILES_PER_CASE, READS_STORED_VALUES
from nnunet_ext.workspace.splits import Splits
from nnunet_ext.workspace.subjects import compute_subject_digest, ensure_subject_key

logger = logging.getLogger(__name__)


def write_dataset(dataset: Dataset, dataset_id: int) -> Conversion:
    """Convert `dataset` into `nnUNet_raw`. Raises one `InputError` that lists every problem."""
    target = StoredDataset.new(dataset_id, dataset.name).raw.folder
    cases = [replace(case, name=_allowed_name(case.name)) for case in dataset.cases]
    problems = checks.problems_before_reading(dataset, dataset_id, cases)
    if problems and cases:
        logger.warning("%s\nChecking the files for further problems.", problems[0])
    silence_readers()

    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=target.parent, prefix=".converting-") as temporary:
        stage = _Stage(Path(temporary), dataset, writing=not problems)
        results = for_each_case(stage.read, cases, "Reading")
        staged = [result for result in results if isinstance(result, Staged)]
        problems += [result for result in results if isinstance(result, str)]
        if not staged:
            raise checks.refusal(problems)
        classes, label_problems = choose_classes([item.survey for item in staged], dataset.labels)
        problems += label_problems + checks.problems_between_cases(staged)
        if problems:
            raise checks.refusal(problems)

        cases, notes = checks.without_leaks(cases, [item.digest for item in staged])
        training = any(case.role != "test" for case in cases)
        folds = splits.make_folds(cases, dataset.folds) if training else None
        channels, ending = _common_format(staged)
        grids = [Grid(item.shape, item.geometry) for item in staged if item.geometry]
        layout = Layout.of(grids) if grids else None
        counts = for_each_case(lambda item: stage.finish(item, classes, channels, ending, layout), staged, "Labelling")
        pixels = np.sum(counts, axis=0)
        checks.check_classes_occur(dataset, classes, pixels)

        if folds:
            Splits(folds).write(stage.raw.splits_file)
        key = ensure_subject_key() if any(case.private_subject_ids for case in cases) else b""
        write_json(stage.raw.cases_file, {case.name: _record(case, dataset.source, key) for case in cases})
        write_json(stage.raw.description_file, _dataset_json(dataset, staged, classes, layout))
        write_preview([(case.name, *stage.files(case, ending)) for case in cases], stage.raw.preview_file)
        _publish_dataset(stage.raw.folder, target, dataset_id)
    dataset = replace(dataset, cases=cases, notes=[*dataset.notes, *notes])
    return Conversion(dataset, dataset_id, target, classes, pixels.tolist(), pictures=staged[0].geometry is None)


def _publish_dataset(staging_directory: Path, target: Path, dataset_id: int) -> None:
    """Rename `staging_directory` to `target`, unless another conversion has taken `dataset_id` since this one began."""
    # Unlike a POSIX lock, mkdir also excludes other threads, and leaves no lock file in nnUNet_raw.
    lock_directory = target.with_name(f".converting-{dataset_id:03d}.lock")
    try:
        lock_directory.mkdir()
    except FileExistsError:
        hint = "Choose another id, or delete this directory if no conversion is running."
        raise checks.refusal([f"{lock_directory}: id {dataset_id} is locked by another conversion. {hint}"]) from None
    try:
        if existing := folders_with_id(dataset_id):
            raise checks.refusal([f"{existing[0]}: id {dataset_id} was taken during this conversion. Choose another."])
        staging_directory.rename(target)
    finally:
        lock_directory.rmdir()


class _Stage:
    """The data set while it is being written, in a hidden folder."""

    def __init__(self, temporary: Path, dataset: Dataset, *, writing: bool) -> None:
        self.raw = RawDataset(temporary / "dataset")
        self._runs = temporary
        self._dataset = dataset
        self._writing = writing

    def files(self, case: Case, ending: str, channel: int = 0) -> tuple[Path, Path]:
        """Those of an image and of its labels."""
        part: Part = "Ts" if case.role == "test" else "Tr"
        image_file = self.raw.images(part) / f"{case.name}_{channel:04d}{ending}"
        return image_file, self.raw.references(part) / f"{case.name}{ending}"

    def read(self, case: Case) -> Staged | str:
        """The first pass. Returns the case's problems, if it has any."""
        try:
            images, mask = read_case(case, self._dataset)
            surveyed = survey(mask, case.mask)
        except InputError as error:
            self._writing = False
            return str(error)
        image = images[0]
        ending = max(channel.ending for channel in images)  # .tif, if one needs it
        geometry = replace(image.geometry, nifti_header=None) if image.geometry else None  # one upright transform
        modalities = [name.casefold() for name in (self._dataset.modality, *self._dataset.further_modalities)]
        scale = scale_of_scan(images[modalities.index("ct")].pixels) if "ct" in modalities else None
        if self._writing:
            for path in self.files(case, ending):
                path.parent.mkdir(parents=True, exist_ok=True)
            for number, channel in enumerate(images):
                plain = Image(np.ascontiguousarray(channel.pixels), geometry)
                write_image(plain, self.files(case, ending, number)[0])
            np.savez(self._runs / f"{case.name}.npz", *runs(mask.codes))
        deep = image.pixels.dtype != np.uint8
        return Staged(case, surveyed, twin_digest(image), image.shape, geometry, image.channels, ending, deep, scale)

    def finish(self, item: Staged, classes: Classes, channels: int, ending: str, layout: Layout | None) -> np.ndarray:
        """The second pass. Returns the number of pixels of each class."""
        turns = layout and item.geometry and not layout.turn_for(Grid(item.shape, item.geometry)).changes_nothing
        if turns or (item.channels, item.ending) != (channels, ending):
            for number in range(1 + len(item.case.further_channels)):
                written = self.files(item.case, item.ending, number)[0]
                image = in_layout(replace(read_image(written), geometry=item.geometry), layout)
                written.unlink()
                write_image(image.in_colour() if channels == 3 else image, self.files(item.case, ending, number)[0])
        with np.load(self._runs / f"{item.case.name}.npz") as stored:
            labels = classes.decode(np.repeat(*stored.values()).reshape(item.shape))
        write_image(in_layout(Image(labels, item.geometry), layout), self.files(item.case, ending)[1])
        return np.bincount(*runs(labels), minlength=len(classes.names)).astype(np.int64)


def _dataset_json(
    dataset: Dataset, staged: Sequence[Staged], classes: Classes, layout: Layout | None
) -> dict[str, Any]:
    channels, ending = _common_format(staged)
    modalities = [dataset.modality, *dataset.further_modalities]
    if dataset.structures:
        originals = Originals.of_structures(dataset.structures)
    else:
        originals = Originals.of_codes(classes, [item.survey for item in staged])
    content = {
        "name": dataset.name,
        "description": dataset.description,
        "channel_names": dict(enumerate(modalities if channels == 1 else ["red", "green", "blue"])),
        "labels": {name: value for value, name in enumerate(classes.names)},
        "numTraining": sum(item.case.role != "test" for item in staged),
        "file_ending": ending,
        "citation": dataset.citation,
        "licence": dataset.terms,
        FILES_PER_CASE: len(modalities),
        READS_STORED_VALUES: True,
        ORIGINAL_LABELS: originals.stored,
    }
    if layout:
        content["overwrite_image_reader_writer"] = layout.reader
    if dataset.paper:
        content["paper_split"] = {"paper": dataset.paper, "fold": dataset.first_fold}
    return content


def _common_format(staged: Sequence[Staged]) -> tuple[int, str]:
    channels = max(item.channels for item in staged)
    needs_tiff = any(item.ending == ".tif" or (channels == 3 and item.deep) for item in staged)
    return channels, ".tif" if needs_tiff else staged[0].ending


def _allowed_name(name: str) -> str:
    """nnU-Net takes a preprocessed case whose name ends in `_seg` for another's labels, and drops it."""
    return re.sub(r"_seg$", "-seg", re.sub(r"[\\\x00-\x1f\ud800-\udfff]", "_", name))


def _record(case: Case, source: Path | None, subject_key: bytes) -> dict[str, Any]:
    record: dict[str, Any] = {"group": case.group, "stratum": case.stratum, "role": case.role}
    if case.subject_id:
        record["subject_id"] = case.subject_id
    if case.private_subject_ids:
        record["subject_digests"] = [compute_subject_digest(value, subject_key) for value in case.private_subject_ids]
    if case.columns:
        record["columns"] = case.columns
    if source is not None:
        for key, path in ("image", case.image), ("mask", case.mask):
            record[key] = Path(os.path.relpath(path, source)).as_posix()
    return record
