"""`nnunet-ext convert`: a download or a user's own folders as an nnU-Net data set."""

from importlib import import_module
from pathlib import Path
from typing import get_args

from nnunet_ext._utils.arguments import PathLike
from nnunet_ext.datasets import GroupBy
from nnunet_ext.datasets.name_groups import assign_name_groups
from nnunet_ext.datasets.sources import Published, SplitName, folder
from nnunet_ext.datasets.summary import Conversion
from nnunet_ext.datasets.writer import write_dataset
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.classes import GivenLabels
from nnunet_ext.imaging.exif import DrawnOn, check_drawn_on


def convert_folder(
    images: PathLike,
    masks: PathLike,
    dataset: int,
    *,
    name: str = "Custom",
    cases: PathLike | None = None,
    labels: GivenLabels | None = None,
    modality: str = "image",
    masks_drawn_on: DrawnOn | None = None,
    group_by: GroupBy = "auto",
) -> Conversion:
    """Convert your own pictures or volumes into `nnUNet_raw`, with folds that never divide a patient or video.

    Args:
        images: The folder of images.
        masks: The folder of masks, named like their images, with or without a suffix such as `_mask`.
        dataset: A free id for the new data set, from 0 to 999.
        name: The data set's name.
        cases: A CSV or .xlsx table with the columns `case`, `group` (patient or video), `split` (train, val or test)
            and `fold`. With the columns `image` and `mask`, it also says where each case's files are.
        labels: Each class's value in the masks: a number, a range such as `"128-255"`, a colour such as `"#ff0000"`,
            the name of a structure, or a list of those. By default the classes are found in the masks.
        modality: `CT` for nnU-Net's CT normalisation. Anything else is normalised per image. For several
            channels, list one for each, as in `"CT,PET"`.
        masks_drawn_on: Whether photographs with an EXIF tag were shown `"upright"` or as `"stored"` while their masks
            were drawn. It is needed only where a mask fits either way.
        group_by: The groups of cases that have none in `cases`. `"auto"` groups names that repeat a subject, such as
            `patient7_frame01`, and raises on ambiguous ones, such as `007_1`. `"prefix"` groups those too, by their
            first number. `"case"` makes each image its own group.

    Returns:
        The conversion, whose `folder` is the new data set. Print it for a summary.

    Raises:
        InputError: With every problem that was found. Nothing is written then.

    Example:
        >>> conversion = nnunet_ext.convert_folder("images", "masks", 50, name="Moles", labels={"mole": 255})
        >>> conversion.folder.name
        'Dataset050_Moles'
    """
    if group_by not in get_args(GroupBy):
        raise InputError(f"group_by must be one of {', '.join(get_args(GroupBy))}, got {group_by!r}.")
    description = folder.describe(
        Path(images),
        Path(masks),
        name=name,
        table=None if cases is None else Path(cases),
        labels=labels,
        modality=modality,
        masks_drawn_on=check_drawn_on(masks_drawn_on),
    )
    return write_dataset(assign_name_groups(description, group_by), dataset)


def convert_dicom(
    source: PathLike,
    dataset: int,
    *,
    name: str = "Custom",
    cases: PathLike | None = None,
    labels: GivenLabels | None = None,
    modality: str | None = None,
) -> Conversion:
    """Convert DICOM series and their RTSTRUCT or SEG masks into `nnUNet_raw`, with folds that never divide a patient.

    Args:
        source: A folder that holds them, in any subfolders and under any names.
        dataset: A free id for the new data set, from 0 to 999.
        name: The data set's name.
        cases: A CSV or .xlsx table with the columns `case` (a patient's id), and `split` or `fold`.
        labels: Each class's structure, or a list of those to merge. By default each structure is a class.
        modality: Take only the series of this DICOM modality, such as `CT` or `MR`.

    Returns:
        The conversion, whose `folder` is the new data set. Print it for a summary.

    Raises:
        InputError: With every problem that was found. Nothing is written then.

    Example:
        >>> nnunet_ext.convert_dicom("export", 51, name="Lung", labels={"tumour": "GTV-1"}).folder.name
        'Dataset051_Lung'
    """
    from nnunet_ext.datasets.sources import dicom  # it needs the extra

    table = None if cases is None else Path(cases)
    description = dicom.describe(Path(source), name=name, table=table, labels=labels, modality=modality)
    return write_dataset(description, dataset)


def convert_published(name: Published, source: PathLike, dataset: int, *, split: SplitName = "cv") -> Conversion:
    """Convert the download of a published data set into `nnUNet_raw`.

    Args:
        name: `acdc`, `synapse`, `segthor`, `lctsc`, `isic2017`, `ph2` or `clinicdb`.
        source: The download as unpacked, with or without its outer folder.
        dataset: A free id for the new data set, from 0 to 999.
        split: `cv` for five folds, or `paper` to hold out the paper's test cases.

    Returns:
        The conversion, whose `folder` is the new data set. Print it for a summary.

    Example:
        >>> nnunet_ext.convert_published("acdc", "download", 28).folder.name
        'Dataset028_ACDC'
    """
    for argument, value, allowed in ("name", name, get_args(Published)), ("split", split, get_args(SplitName)):
        if value not in allowed:
            raise InputError(f"{argument} must be one of {', '.join(allowed)}, got {value!r}.")
    converter = import_module(f"nnunet_ext.datasets.sources.{name}")
    return write_dataset(converter.describe(Path(source), split), dataset)
