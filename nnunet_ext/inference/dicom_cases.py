"""DICOM series and 2D images as cases to predict, and their masks as NIfTI, SEG, RTSTRUCT or PNG."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from nnunet_ext._utils.problems import collapse
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom import MaskFormat
from nnunet_ext.imaging.dicom.derived import Segment
from nnunet_ext.imaging.dicom.images_2d import Image2D
from nnunet_ext.imaging.dicom.modalities import KNOWN_MODALITIES, infer_modality, normalize_modality
from nnunet_ext.imaging.dicom.rtstruct import write_rtstruct
from nnunet_ext.imaging.dicom.search import Scan, search
from nnunet_ext.imaging.dicom.seg import write_seg
from nnunet_ext.imaging.dicom.series import describe_series
from nnunet_ext.imaging.finding import case_key
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.io import read_image, write_image
from nnunet_ext.imaging.nnunet_io import from_nnunet
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.predictor import Predictor
from nnunet_ext.inference.tasks import Result, Source
from nnunet_ext.workspace.labels import Labels, channel_names

logger = logging.getLogger(__name__)

_ENDINGS = {"nifti": ".nii.gz", "seg": "_seg.dcm", "rtstruct": "_rtstruct.dcm"}
_WRITERS = {"seg": write_seg, "rtstruct": write_rtstruct}


@dataclass(frozen=True)
class SeriesCase:
    series: Scan
    mask_format: MaskFormat

    @property
    def output(self) -> str:
        """The mask's file name. Each format has its own, so that all three can share a folder."""
        return self.series.name + (".png" if isinstance(self.series, Image2D) else _ENDINGS[self.mask_format])

    @property
    def alias(self) -> str | None:
        """For a 2D image, the name that a reference mask has if it is named after the image's file."""
        return self.series.add_frame_suffix(case_key(self.series.path)) if isinstance(self.series, Image2D) else None

    @property
    def nifti_output(self) -> str:
        return self.series.name + _ENDINGS["nifti"]

    def read(self, predictor: Predictor, earlier_mask: Path | None) -> Source:
        """The series and, for a cascade, the previous stage's mask, as the model's reader would give them."""
        source = _as_source(self.series.read(), predictor)
        if earlier_mask is None:
            return source
        return replace(source, previous_stage=_as_source(read_image(earlier_mask), predictor).pixels)

    def write(self, result: Result, model: Model, path: Path, with_values: Callable[[Image], Image]) -> None:
        """`with_values` gives a NIfTI mask the values that it is to hold. The other formats name their structures."""
        if isinstance(self.series, Image2D):
            write_image(with_values(Image(result.labels[0])), path)
            return
        labels = _on_series_grid(result, model).pixels
        if self.mask_format == "nifti":
            write_image(with_values(Image(labels, self.series.grid.geometry)), path)
            return
        segments = [Segment(name, values) for name, values in Labels.of(model.dataset_json).structures.items()]
        algorithm = f"{model.trainer} on {model.plans.dataset_name}"
        _WRITERS[self.mask_format](labels, segments, self.series, algorithm, path)


def find_series(
    files: Sequence[Path], model: Model, mask_format: MaskFormat, *, progress: bool = True
) -> tuple[list[SeriesCase], list[str]]:
    """Return the cases in some DICOM files, and the problems with damaged ones. What is left out is logged.

    Raises:
        InputError: If the files hold images, and the model takes none of them.
    """
    if model.channels > 1 and not model.takes_colour:
        raise InputError(f"{files[0]}: a DICOM series is one channel, and this model takes {model.channels} channels.")
    if model.takes_pictures and mask_format != "nifti":
        raise InputError(f"A model of 2D images writes PNG masks, and the format {mask_format!r} needs a volume.")
    contents = search(files, progress=progress)
    cases, unsuitable = [], []
    for scan in contents.scans:
        if mismatch := _find_mismatch(scan, model):
            unsuitable.append(f"{describe_series(scan.header)}: left out, as {mismatch}.")
        else:
            logger.info("%s is %s.", scan.name, describe_series(scan.header))
            cases.append(SeriesCase(scan, mask_format))
    for line in collapse(contents.left_out + [f"{mask.path}: left out, as a mask." for mask in contents.masks]):
        logger.warning("%s", line)
    if unsuitable and not cases:
        raise InputError("\n  ".join(["No DICOM image suits the model:", *collapse(unsuitable + contents.problems)]))
    for line in collapse(unsuitable):
        logger.warning("%s", line)
    return cases, contents.problems


def _find_mismatch(scan: Scan, model: Model) -> str | None:
    """Return why `model` can't take `scan`, if it can't. A patient's directory often holds other scans too."""
    if isinstance(scan, Image2D) != model.takes_pictures:
        return (
            "the model takes 2D images, not volumes"
            if model.takes_pictures
            else "the model takes volumes, not 2D images"
        )
    channel_name = next(iter(channel_names(model.dataset_json).values()))
    expected, modality = infer_modality(channel_name), normalize_modality(scan.header.modality)
    if expected and modality in KNOWN_MODALITIES and modality != expected:
        return f"the model takes {channel_name}, not {scan.header.modality}"
    return None


def _as_source(image: Image, predictor: Predictor) -> Source:
    """A reader that we don't know, such as one of nnU-Net's reorienting ones, gets the volume as a file."""
    model = predictor.model
    if model.reads_as_we_do:
        return predictor.source([image])
    with TemporaryDirectory() as temporary:
        volume = Path(temporary, f"volume{model.dataset_json['file_ending']}")
        write_image(image, volume)
        return Source(*model.plans.image_reader_writer_class().read_images([str(volume)]))


def _on_series_grid(result: Result, model: Model) -> Image:
    """Undoes whatever `_as_source` turned."""
    if model.reads_as_we_do:
        return from_nnunet(result.labels, result.properties)
    with TemporaryDirectory() as temporary:
        mask = Path(temporary, f"mask{model.dataset_json['file_ending']}")
        model.plans.image_reader_writer_class().write_seg(result.labels, str(mask), result.properties)
        return read_image(mask)
