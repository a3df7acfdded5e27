"""Reads each case for the predictor, and writes its mask and what goes with it. Only our own files are replaced."""

import hashlib
import json
import os
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from nnunet_ext._utils.problems import collapse, some_of
from nnunet_ext._utils.receipts import Receipt, refuse_to_replace
from nnunet_ext._utils.storage import PARTIAL, file_digest, read_json, write_json
from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.cine import frame_count
from nnunet_ext.imaging.finding import OVERLAYS, list_files
from nnunet_ext.imaging.formats import NIFTI, READABLE, READABLE_NAMES, TIFF, VOLUME, has_ending, stem
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.io import read_image, silence_readers, write_image
from nnunet_ext.imaging.mask_aliases import compute_alias_digest, get_alias_file_name
from nnunet_ext.imaging.nnunet_io import from_nnunet
from nnunet_ext.imaging.originals import ORIGINAL_LABELS, Originals
from nnunet_ext.imaging.overlay import overlay
from nnunet_ext.imaging.volumes import checked_writing
from nnunet_ext.inference.cine_cases import CineResult, CineTasks
from nnunet_ext.inference.predictor import Predictor
from nnunet_ext.inference.tasks import Result, Source, Task
from nnunet_ext.inference.training_values import match_training_values
from nnunet_ext.trust.assessed_folder import TABLE_FILE, AssessedFolder, assessment_name, review_picture_name
from nnunet_ext.trust.assessment import Row
from nnunet_ext.trust.review import review_picture
from nnunet_ext.workspace.folders import DATASET_FILE, PLANS_FILE
from nnunet_ext.workspace.labels import HOLDS_ORIGINAL_VALUES, READS_STORED_VALUES

if TYPE_CHECKING:  # it needs the extra `dicom`
    from nnunet_ext.inference.dicom_cases import SeriesCase

_ORIENTATION = "nnunet_ext_exif_orientation"
_OVERLAY_EDGE = 1024


@dataclass(frozen=True)
class FileCase:
    files: Sequence[Path]
    """One for each channel, or one for all."""
    output: str
    """The mask's file name."""
    stock: bool
    """Named as in nnU-Net, and so in a format that the model's own reader takes."""
    dicom: "SeriesCase | None" = None
    """If the files are the slices of a series."""
    error: str | None = None
    """Why the files' names rule out a prediction. It is reported after the other cases are done."""

    @property
    def name(self) -> str:
        return stem(self.output)

    @property
    def path_digest(self) -> str:
        """Identifies where the image is. The path itself isn't stored with the masks, since it may name the patient."""
        path = self.files[0].resolve()
        return hashlib.sha256(os.fsencode(path.parent if self.dicom else path)).hexdigest()


@dataclass(frozen=True)
class CaseWriter:
    """Predicts cases into one folder. `predict_files` documents the options."""

    predictor: Predictor
    folder: Path
    overlays: bool = False
    previous_stage: Path | None = None
    probabilities: bool = False
    force: bool = False
    original_values: bool = False
    review: bool = False

    def predict(self, cases: Sequence[FileCase], *, overwrite: bool = True, progress: bool = True) -> list[Path]:
        """Returns the masks' paths. If cases fail, the others are done first, and then one error names them."""
        silence_readers()
        wanted = [case for case in cases if overwrite or not self._is_done(case)]
        descriptions = self._descriptions(with_plans=self.probabilities or all(case.stock for case in cases))
        if not self.force:
            foreign = [path for case in wanted for path in self._receipt(case).foreign(self._file_names(case))]
            foreign += self._foreign_descriptions(descriptions) + self._assessed.foreign_summaries(review=self.review)
            refuse_to_replace(foreign)
            self._reject_name_collisions(cases)
            self._check_values_mean_the_same(descriptions[DATASET_FILE], cases)
        self._describe(descriptions)

        tasks_by_case = [self._cine_tasks(case) or [self._task(case)] for case in wanted]
        tasks = [task for own in tasks_by_case for task in own]
        errors: list[str] = []
        try:
            errors = self.predictor.run(tasks, probabilities=self.probabilities, doubt=self.review, progress=progress)
        finally:  # an earlier table mustn't speak of masks that have been replaced
            try:
                self._assessed.summarise(review=self.review)
            except OSError as error:  # on a full disk, the cases' errors say more
                errors.append(f"{self.folder / TABLE_FILE}: couldn't be written ({error}).")
        if errors:
            failed = sum(any(task.error for task in own) for own in tasks_by_case)
            counts = f"{failed} of {len(wanted)} cases failed, and the others are in {self.folder}:"
            raise InputError("\n  ".join([counts, *collapse(errors)]))
        return [self.folder / case.output for case in cases]

    # What is in the folder

    @property
    def _assessed(self) -> AssessedFolder:
        return AssessedFolder(self.folder)

    def _receipt(self, case: FileCase) -> Receipt:
        return self._assessed.receipt_of(case.name)

    @property
    def _folder_receipt(self) -> Receipt:
        return Receipt(self.folder, "model")

    def _descriptions(self, *, with_plans: bool) -> dict[str, Any]:
        """`dataset.json` tells `evaluate` what the masks' values mean. nnU-Net's ensembling needs the plans too."""
        model = self.predictor.model
        descriptions = {DATASET_FILE: model.dataset_json}
        if self.original_values:
            descriptions[DATASET_FILE] = model.dataset_json | {
                ORIGINAL_LABELS: self._originals.stored,
                HOLDS_ORIGINAL_VALUES: True,
            }
        if with_plans:
            descriptions[PLANS_FILE] = model.plans.plans
        return descriptions

    def _check_values_mean_the_same(self, description: Mapping[str, Any], cases: Sequence[FileCase]) -> None:
        """One `dataset.json` describes all masks in the folder, and so also the earlier ones that stay."""
        if not (self.folder / DATASET_FILE).is_file():
            return
        earlier = read_json(self.folder / DATASET_FILE)
        if all(earlier.get(key) == description.get(key) for key in ("labels", HOLDS_ORIGINAL_VALUES)):
            return
        masks = {path.name for path in list_files(self.folder, nested=False) if has_ending(path, READABLE)}
        if staying := sorted(masks - {case.output for case in cases}):
            raise InputError(
                f"{self.folder} holds masks whose values mean other classes: {some_of(staying)}. Choose another folder."
            )

    def _describe(self, descriptions: Mapping[str, Any]) -> None:
        source = hashlib.sha256(json.dumps(descriptions).encode()).hexdigest()
        if not self._folder_receipt.is_current(descriptions, source):
            with self._folder_receipt.writing(source) as path_for:
                for name, content in descriptions.items():
                    write_json(path_for(name), content)

    def _foreign_descriptions(self, descriptions: Mapping[str, Any]) -> list[Path]:
        """Others' files lose nothing if they say the same, as after `nnUNetv2_predict` with this model."""
        foreign = self._folder_receipt.foreign(descriptions)
        return [path for path in foreign if json.dumps(read_json(path)) != json.dumps(descriptions[path.name])]

    def _companions(self, case: FileCase) -> dict[str, bool]:
        """The files that may go with a mask, each with whether it is wanted."""
        return {
            f"{case.name}.npz": self.probabilities,
            f"{case.name}.pkl": self.probabilities,
            f"{OVERLAYS}/{case.name}.png": self.overlays,
            assessment_name(case.name): True,
            review_picture_name(case.name): self.review,
            **({f"{case.name}.json": True} if self._writes_spacing_file(case) else {}),
        }

    def _writes_spacing_file(self, case: FileCase) -> bool:
        return case.stock and self.predictor.model.plans.plans["image_reader_writer"] == "Tiff3DIO"

    def _file_names(self, case: FileCase) -> list[str]:
        return [case.output, *(name for name, wanted in self._companions(case).items() if wanted)]

    def _is_done(self, case: FileCase) -> bool:
        """A mask that isn't ours is left alone. One of ours must come from this image and this model."""
        if case.error:
            return False
        receipt = self._receipt(case)
        if receipt.foreign([case.output]):
            return not self.probabilities or (self.folder / f"{case.name}.npz").is_file()
        return (self.folder / case.output).is_file() and receipt.is_current(self._file_names(case), self._origin(case))

    def _origin(self, case: FileCase) -> str:
        earlier_mask = self._earlier_mask(case)
        digests = _compute_digests([*case.files, earlier_mask] if earlier_mask else case.files)
        return " ".join([self.predictor.digest, f"original_values={self.original_values}", *digests])

    def _reject_name_collisions(self, cases: Sequence[FileCase]) -> None:
        if paths := [str(case.files[0]) for case in cases if self._has_name_collision(case)]:
            raise InputError(
                f"{self.folder} has masks of other images with the same names as {some_of(paths)}. Use another "
                f"output directory, rename the inputs, or add {option('--force', 'force=True')} to replace those masks."
            )

    def _has_name_collision(self, case: FileCase) -> bool:
        """Return whether the mask of this name came from another image: one with another path and other content."""
        origin, path_digest = self._receipt(case).read_provenance()
        if path_digest == case.path_digest or (origin, path_digest) == (None, None):
            return False
        return not set(_compute_digests(case.files)).issubset((origin or "").split())

    def _earlier_mask(self, case: FileCase) -> Path | None:
        """Of a cascade's previous stage."""
        if self.previous_stage is None:
            return None
        return self.previous_stage / (case.dicom.nifti_output if case.dicom else case.output)

    # One case

    def _task(self, case: FileCase) -> Task:
        origin = ""

        def read() -> Source:
            nonlocal origin
            origin = self._origin(case)  # first, in case the image is replaced while we predict
            return self._read(case)

        return Task(str(case.files[0]), read, lambda result: self._write(case, result, origin))

    def _cine_tasks(self, case: FileCase) -> list[Task]:
        """A task for each frame, if the case is a 4D file."""
        path = case.files[0]
        frames = frame_count(path) if len(case.files) == 1 and not self._needs_models_reader(case) else None
        if frames is None:
            return []
        if self.probabilities or self.previous_stage:
            raise InputError(f"{path}: a 4D file can't be predicted with probabilities or a cascade. Split its frames.")
        origin = self._origin(case)

        def write(result: CineResult) -> None:
            with self._writing(case, origin, result.rows) as path_for:
                write_image(self._with_values(result.mask), path_for(case.output))
                if self.overlays or self.review:
                    cine = read_image(path, cine=True)
                    source = self.predictor.source([replace(cine, pixels=cine.pixels[result.worst_frame])])
                    self._draw(case, source.pixels, result.worst, path_for)

        return CineTasks(path, frames, self.predictor, write).tasks()

    def _needs_models_reader(self, case: FileCase) -> bool:
        """Pictures under nnU-Net's names may have any channels, and some readers know formats that we don't.

        That reader applies a palette, so it can't serve a model whose training images were read by their values.
        """
        model = self.predictor.model
        if model.takes_pictures and model.dataset_json.get(READS_STORED_VALUES):
            return False
        return case.stock and not (model.reads_as_we_do and has_ending(case.files[0], VOLUME))

    def _read(self, case: FileCase) -> Source:
        if case.error:
            raise InputError(case.error)
        model = self.predictor.model
        earlier_mask = self._earlier_mask(case)
        if case.dicom:
            return case.dicom.read(self.predictor, earlier_mask)
        if self._needs_models_reader(case):
            for path in case.files:
                if has_ending(path, NIFTI):
                    read_image(path)  # refuses a cut-off file and NaN, which SimpleITK would turn into zeros
            reader = model.plans.image_reader_writer_class()
            pixels, properties = reader.read_images([str(path) for path in case.files])
            return Source(pixels, properties, reader.read_seg(str(earlier_mask))[0] if earlier_mask else None)
        if not has_ending(case.files[0], READABLE):
            raise InputError(f"isn't a {READABLE_NAMES} file.")
        images = [match_training_values(read_image(path), model) for path in case.files]
        source = self.predictor.source(images)
        source.properties[_ORIENTATION] = images[0].orientation
        if earlier_mask:
            return replace(source, previous_stage=self.predictor.source([read_image(earlier_mask)]).pixels)
        return source

    def _write(self, case: FileCase, result: Result, origin: str) -> None:
        with self._writing(case, origin, result.rows) as path_for:
            self._write_mask(case, result, path_for)
            if result.probabilities is not None:
                path_for(f"{case.name}.pkl").write_bytes(pickle.dumps(result.properties))
                np.savez_compressed(path_for(f"{case.name}.npz"), probabilities=result.probabilities)
            if self.overlays or self.review:
                self._draw(case, self._read(case).pixels, result, path_for)

    @contextmanager
    def _writing(self, case: FileCase, origin: str, rows: list[Row]) -> Iterator[Callable[[str], Path]]:
        with self._receipt(case).writing(origin, case.path_digest) as path_for:
            yield path_for
            if not self.force:  # another command may have written a mask of this name meanwhile
                self._reject_name_collisions([case])
            path_for(assessment_name(case.name)).write_text(json.dumps({"mask": case.output, "rows": rows}))
        for name, wanted in self._companions(case).items():
            if self.force and not wanted:  # it would be taken for this mask's
                (self.folder / name).unlink(missing_ok=True)

    def _write_mask(self, case: FileCase, result: Result, path_for: Callable[[str], Path]) -> None:
        model, path = self.predictor.model, path_for(case.output)
        if case.dicom:
            case.dicom.write(result, model, path, self._with_values)
            if alias := case.dicom.alias:
                path_for(get_alias_file_name(case.name)).write_text(compute_alias_digest(alias), encoding="ascii")
        elif model.takes_pictures and has_ending(path, rf"\.png|{TIFF}"):
            upright = Image(result.labels[0], orientation=result.properties.get(_ORIENTATION, 1))
            write_image(self._with_values(upright), path)
        elif self._needs_models_reader(case):
            writer = model.plans.image_reader_writer_class()
            with TemporaryDirectory(dir=path.parent, prefix=PARTIAL) as temporary:  # some write a second file beside it
                written = Path(temporary, case.output)
                with checked_writing(path, result.labels, lambda: writer.read_seg(str(written))[0]):
                    writer.write_seg(result.labels, str(written), result.properties)
                for file in list(Path(temporary).iterdir()):
                    file.replace(path if file == written else path_for(file.name))
        else:
            write_image(self._with_values(from_nnunet(result.labels, result.properties)), path)

    def _with_values(self, mask: Image) -> Image:
        return self._originals.restore(mask) if self.original_values else mask

    @cached_property
    def _originals(self) -> Originals:
        flag = option("--original_values", "original_values")
        originals = Originals.in_description(self.predictor.model.dataset_json)
        if originals is None or not originals.codes:
            raise InputError(
                f"{flag} needs a model whose data set `convert` made from masks with numbers or colours, and this one "
                f"doesn't record any ({ORIGINAL_LABELS} in its dataset.json)."
            )
        if self.probabilities:
            raise InputError(f"{flag} doesn't go with probabilities, since nnU-Net's ensembling needs label values.")
        return originals

    def _draw(self, case: FileCase, pixels: np.ndarray, result: Result, path_for: Callable[[str], Path]) -> None:
        colour = len(pixels) == 3 and self.predictor.model.takes_pictures
        shown = np.moveaxis(pixels, 0, -1) if colour else pixels[0]
        if self.overlays:
            edge = min(_OVERLAY_EDGE, 2 * max(result.labels.shape[1:]))
            overlay(shown, result.labels, edge).save(path_for(f"{OVERLAYS}/{case.name}.png"), compress_level=1)
        if result.doubtful is not None:
            picture = review_picture(shown, result.labels, result.doubtful)
            picture.save(path_for(review_picture_name(case.name)), quality=80, subsampling=0)


def _compute_digests(files: Sequence[Path]) -> list[str]:
    """Return the digest of each of `files`, and then of the voxel file of each MHD header among them."""
    headers = [path for path in files if has_ending(path, r"\.mhd")]
    voxel_files = [path.with_suffix(suffix) for path in headers for suffix in (".raw", ".zraw")]
    return [file_digest(path) for path in (*files, *filter(Path.is_file, voxel_files))]
