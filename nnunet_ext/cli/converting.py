"""`convert`, with a command for each kind of source."""

import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

from cyclopts import App, Parameter

from nnunet_ext.cli.options import MasksDrawnOn, Words
from nnunet_ext.datasets import GroupBy
from nnunet_ext.datasets.sources import Published, SplitName

if TYPE_CHECKING:
    from nnunet_ext.datasets.summary import Conversion

convert = App(name="convert", help="Convert a data set to nnU-Net's format, with folds that don't leak.")
DatasetId = Annotated[int, Parameter(name="-d", help="A free id for the new data set, from 0 to 999.")]


def _convert(work: Callable[[], "Conversion"]) -> None:
    # So that a terminated conversion cleans up. Only here: nnU-Net's forked pools hang if they inherit a handler.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        print(work())
    finally:
        signal.signal(signal.SIGTERM, previous)


def _add_converter(name: Published) -> None:
    @convert.command(name=name, help=f"Convert the {name} download.")
    def command(
        source: Annotated[Path, Parameter(help="The download as unpacked, with or without its outer folder.")],
        /,
        *,
        dataset_id: DatasetId,
        split: Annotated[SplitName, Parameter(help="cv: five folds. paper: hold out the paper's test cases.")] = "cv",
    ) -> None:
        """Convert a published data set."""
        from nnunet_ext.datasets.conversion import convert_published

        _convert(lambda: convert_published(name, source, dataset_id, split=split))


for _name in get_args(Published):
    _add_converter(_name)


@convert.command
def folder(
    images: Path,
    masks: Path,
    /,
    *,
    dataset_id: DatasetId,
    name: str = "Custom",
    cases: Path | None = None,
    labels: Words = (),
    modality: str = "image",
    masks_drawn_on: MasksDrawnOn = None,
    group_by: GroupBy = "auto",
) -> None:
    """Convert your own pictures or volumes.

    Args:
        images: The folder of images.
        masks: The folder of masks, named like their images, with or without a suffix such as _mask.
        name: The data set's name.
        cases: A CSV or .xlsx table with the columns case, group, split and fold, or with image and mask paths.
        labels: The classes, as NAME=VALUE. A value is a number, a range (128-255), a colour (255,0,0) or a structure.
        modality: CT for nnU-Net's CT normalisation. Anything else is normalised per image. CT,PET names two channels.
        group_by: If no table gives groups. auto: a subject in the names. prefix: also their first number. case: none.
    """
    from nnunet_ext.datasets.conversion import convert_folder
    from nnunet_ext.imaging.classes import split_assignments

    classes = split_assignments(labels)
    _convert(
        lambda: convert_folder(
            images,
            masks,
            dataset_id,
            name=name,
            cases=cases,
            labels=classes,
            modality=modality,
            masks_drawn_on=masks_drawn_on,
            group_by=group_by,
        )
    )


@convert.command
def dicom(
    source: Path,
    /,
    *,
    dataset_id: DatasetId,
    name: str = "Custom",
    cases: Path | None = None,
    labels: Words = (),
    modality: str | None = None,
) -> None:
    """Convert DICOM series with their RTSTRUCT or SEG masks.

    Args:
        source: A folder that holds them, in any subfolders and under any names.
        name: The data set's name.
        cases: A CSV or .xlsx table with the columns case (a patient's id), and split or fold.
        labels: The classes, as CLASS=STRUCTURE. Repeat a class to merge structures. By default each is a class.
        modality: Take only the series of this DICOM modality, such as CT or MR.
    """
    from nnunet_ext.datasets.conversion import convert_dicom
    from nnunet_ext.imaging.classes import split_assignments

    classes = split_assignments(labels)
    _convert(lambda: convert_dicom(source, dataset_id, name=name, cases=cases, labels=classes, modality=modality))
