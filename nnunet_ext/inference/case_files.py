"""Predicts files: under nnU-Net's names and through its readers, or under any names and through `convert`'s reader."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from nnunet_ext._utils.arguments import PathLike
from nnunet_ext._utils.problems import collapse
from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.dicom import MaskFormat, is_dicom
from nnunet_ext.imaging.finding import OVERLAYS, find_inputs, group_channels
from nnunet_ext.imaging.formats import TIFF, has_ending, mask_name, stem
from nnunet_ext.imaging.io import read_image
from nnunet_ext.inference.case_writer import CaseWriter, FileCase
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.predictor import Predictor
from nnunet_ext.workspace.labels import channel_names


def predict_files(
    predictor: Predictor,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    mask_format: MaskFormat = "nifti",
    stock_names: bool = True,
    overlays: bool = False,
    review: bool = False,
    probabilities: bool = False,
    original_values: bool = False,
    overwrite: bool = True,
    force: bool = False,
    previous_stage: PathLike | None = None,
    part: tuple[int, int] = (0, 1),
    progress: bool = True,
) -> list[Path]:
    """Write a mask for each case of some files and folders, and return the masks' paths.

    `predictions.csv` gets their volumes and confidences, which `read_predictions` returns. If cases fail, the others
    are done first, and then one `InputError` names them.

    Args:
        predictor: The model, on its device.
        inputs: A file or a folder, or several. DICOM series are also found in subfolders.
        output: A folder for the masks.
        mask_format: For the masks of DICOM series: `nifti`, `seg` or `rtstruct`.
        stock_names: Take `CASE_0000.png` for a channel of the case `CASE`, as nnU-Net does, if all files are so named.
        overlays: Also draw each mask over its image, in the subfolder `overlays`.
        review: Also write `review.html`, which shows the masks, least trusted first.
        probabilities: Also write nnU-Net's `.npz` and `.pkl` files, for ensembling.
        original_values: Write the values or colours that the classes had in the masks that `convert` read.
        overwrite: Also predict cases whose masks are there, and come from the same image and model.
        force: Also replace files that we didn't write, or that were changed since, and masks of other images.
        previous_stage: For a cascade, the folder of the previous stage's masks.
        part: Do only the part with this number, from 0, of so many.
        progress: Show a progress bar.

    Example:
        >>> model = nnunet_ext.load_trained(27, "nnUNetTrainerEDLDNet", "equal", folds=[0])
        >>> [path.name for path in nnunet_ext.predict_files(nnunet_ext.Predictor(model), "IN", "masks27")]
        ['patient006_frame01.nii.gz', 'patient006_frame09.nii.gz']
    """
    output = Path(output)
    if not 0 <= part[0] < part[1]:
        rule = option("-part_id must be from 0 to below -num_parts", "part[0] must be from 0 to below part[1]")
        raise InputError(f"{rule}, got {part[0]} and {part[1]}.")
    if predictor.model.configuration.previous_stage_name and previous_stage is None:
        name = option("-prev_stage_predictions", "previous_stage=")
        raise InputError(f"A cascade needs the previous stage's masks: give {name}.")
    files = find_inputs(map(Path, [inputs] if isinstance(inputs, str | os.PathLike) else inputs))
    cases, damaged = _all_cases(files, predictor, mask_format, stock_names=stock_names, progress=progress)
    for path in [*files, *([Path(previous_stage, "mask")] if previous_stage else [])]:
        if {path.parent.resolve(), path.resolve().parent} & {output.resolve(), (output / OVERLAYS).resolve()}:
            raise InputError(
                f"{output} holds the input {path.name}, and masks could replace inputs. Choose another folder."
            )
    writer = CaseWriter(
        predictor,
        output,
        overlays,
        Path(previous_stage) if previous_stage else None,
        probabilities,
        force,
        original_values,
        review,
    )
    masks = writer.predict(cases[part[0] :: part[1]], overwrite=overwrite, progress=progress)
    if damaged:
        counts = f"{len(damaged)} DICOM files are damaged, so a series may lack slices. The masks are in {output}:"
        raise InputError("\n  ".join([counts, *collapse(damaged)]))
    return masks


def _all_cases(
    files: Sequence[Path], predictor: Predictor, mask_format: MaskFormat, *, stock_names: bool, progress: bool
) -> tuple[list[FileCase], list[str]]:
    """The cases of DICOM series and of other files, and the problems with damaged DICOM files."""
    if mask_format not in get_args(MaskFormat):
        raise InputError(f"mask_format must be one of {', '.join(get_args(MaskFormat))}, got {mask_format!r}.")
    dicom: list[Path] = []
    others: list[Path] = []
    for path in files:
        (dicom if is_dicom(path) else others).append(path)
    if others and mask_format != "nifti":
        raise InputError(f"{others[0]} isn't DICOM, and a SEG or an RTSTRUCT must refer to a DICOM series.")
    cases = find_cases(others, predictor, stock_names=stock_names) if others else []
    if not dicom:
        return cases, []

    from nnunet_ext.inference.dicom_cases import find_series  # it needs the extra

    series, damaged = find_series(dicom, predictor.model, mask_format, progress=progress)
    cases += [FileCase(each.series.files, each.output, stock=False, dicom=each) for each in series]
    if not cases:
        raise InputError("\n  ".join(["The DICOM files hold no volume to predict.", *collapse(damaged)]))
    return _distinct(cases), damaged


def find_cases(files: Sequence[Path], predictor: Predictor, *, stock_names: bool) -> list[FileCase]:
    model = predictor.model
    ending = model.dataset_json["file_ending"]
    channels = group_channels(files, ending)
    named = sum(map(len, channels.values())) == len(files)
    only_first_channels = all(list(own) == [0] for own in channels.values())
    is_one_file = _is_one_file(model, files, channels)
    if is_one_file and model.reads_as_we_do and not (stock_names and named and only_first_channels):
        return _distinct(
            [FileCase([path], mask_name(path, stack=not model.takes_pictures), stock=False) for path in files]
        )
    if not named and model.reads_as_we_do and not model.takes_pictures:
        channels = group_channels(files)
        if sum(map(len, channels.values())) == len(files):
            return [_make_channel_case(model, name, own, stock=False) for name, own in sorted(channels.items())]
    if not named:
        raise InputError(
            f"This model takes {model.channels} channels as nnU-Net names them: CASE_0000{ending}, CASE_0001{ending} "
            "and so on, each case once. Some inputs are named otherwise."
        )
    return [_make_channel_case(model, name, own, stock=True) for name, own in sorted(channels.items())]


def _make_channel_case(model: Model, name: str, files_by_index: Mapping[int, Path], *, stock: bool) -> FileCase:
    """Return the case of a file for each channel. Unless it is `stock`, its mask gets the format of the first file."""
    indices = sorted(files_by_index)
    files = [files_by_index[index] for index in indices]
    ending = model.dataset_json["file_ending"]
    if not stock:
        ending = mask_name(files[0], stack=True).rpartition(f"_{indices[0]:04d}")[2]
    return FileCase(files, name + ending, stock, error=find_channel_error(indices, model.dataset_json))


def find_channel_error(indices: Sequence[int], dataset_json: dict[str, Any]) -> str | None:
    """Return why a case's files, with these sorted channel `indices`, don't fit a model's `dataset_json`, or None."""
    names_by_index = {int(index): channel for index, channel in channel_names(dataset_json).items()}
    if list(indices) in (list(range(len(indices))), sorted(names_by_index)):
        return None
    actual = ", ".join(f"_{index:04d}" for index in indices)
    expected = ", ".join(f"_{index:04d} ({channel})" for index, channel in sorted(names_by_index.items()))
    return f"its case has the channel files {actual}, and the model takes {expected}."


def _is_one_file(model: Model, files: Sequence[Path], cases: Mapping[str, Mapping[int, Path]]) -> bool:
    """Whether each input is a case. `cases` are the inputs that are named like nnU-Net's channels."""
    if not model.takes_pictures or model.channels == 1:
        return model.channels == 1
    if model.channels != 3:
        return not cases and all(has_ending(path, TIFF) for path in files)  # each may hold all channels
    if model.files_per_case:
        return model.files_per_case == 1
    for name, own in cases.items():
        if sorted(own) != [0, 1, 2] or not _is_grey(own[0]):
            continue
        if model.takes_colour:
            raise InputError(
                f"{name}_0000 to {name}_0002 may be three grey pictures or the three colours of one, and this model "
                "doesn't say which it trained on. Rename them if they are three, or merge them if they are one."
            )
        return False
    return True


def _is_grey(path: Path) -> bool:
    with suppress(InputError):  # reported when the case is read
        return read_image(path).pixels.ndim == 2
    return False


def _distinct(cases: list[FileCase]) -> list[FileCase]:
    first: dict[str, FileCase] = {}
    for case in cases:
        if (other := first.setdefault(stem(case.output).casefold(), case)) is not case:
            raise InputError(f"{other.files[0]} and {case.files[0]} would both give {case.output}. Rename one.")
    return cases
