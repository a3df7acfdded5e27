"""A user's own images and masks: in a folder each, or wherever the table of `--cases` says."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nnunet_ext._utils.parallel import for_each_case
from nnunet_ext._utils.problems import some_of
from nnunet_ext.datasets.case_table import apply_table
from nnunet_ext.datasets.checks import refusal
from nnunet_ext.datasets.cines import with_frames_as_cases
from nnunet_ext.datasets.description import Case, Dataset
from nnunet_ext.datasets.listed_files import listed_cases
from nnunet_ext.datasets.numbered_masks import attach_numbered_masks, list_selection_errors
from nnunet_ext.datasets.table_columns import Table, read_table
from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.classes import GivenLabels, class_codes, class_words
from nnunet_ext.imaging.dicom import is_dicom
from nnunet_ext.imaging.exif import DrawnOn
from nnunet_ext.imaging.finding import (
    Matching,
    drop_previews,
    group_channels,
    has_mask_suffix,
    list_files,
    match_by_name,
    unread_problems,
)
from nnunet_ext.imaging.formats import READABLE, READABLE_NAMES, TIFF, has_ending, stem
from nnunet_ext.imaging.io import reading
from nnunet_ext.imaging.named_masks import NamedMasks, holds_structures
from nnunet_ext.imaging.pictures import count_grayscale_channels

_DICOM_MODALITIES = ("CT", "MR", "PT")


def describe(
    images: Path,
    masks: Path,
    *,
    name: str = "Custom",
    table: Path | None = None,
    labels: GivenLabels | None = None,
    modality: str = "image",
    masks_drawn_on: DrawnOn | None = None,
) -> Dataset:
    """Find the cases. `convert_folder` documents the arguments."""
    images, masks = (Path(os.path.normpath(path.absolute())) for path in (images, masks))
    columns = _table_if_readable(table)
    notes = []
    source: Path | None = images.parent
    if columns and columns.masks:
        cases, problems = listed_cases(columns, images, masks)
        notes += _unlisted_note(images, cases)
        if any(map(_is_series, (case.image for case in cases))):
            cases, modality = _named_by_tags(cases, columns, modality, problems)
            source = None
    elif _holds_only_series(images, masks):
        return _describe_series(images, masks, name, table, labels, modality)
    else:
        cases, problems = _cases_by_name(images, masks)
        if errors := list_selection_errors(cases, labels):
            raise refusal(errors + problems)
        if table:
            cases, more = apply_table(table, cases)
            problems += more
    if not cases and not problems:
        problems.append(f"{images}: holds no {READABLE_NAMES} file.")
    if columns and (others := [repr(name) for name in columns.kept_columns().values()]):
        notes.append(f"These columns are only kept in cases.json, for subgroups: {', '.join(others)}.")

    if any(has_ending(case.image, TIFF) for case in cases):
        cases = for_each_case(_expand_channels, cases, "Finding channels")
    channels = _channel_names(cases, modality, list(columns.images) if columns else [])
    dataset = Dataset(name, source, cases, None, channels[0], notes=notes, problems=problems)
    dataset = replace(dataset, further_modalities=channels[1:], masks_drawn_on=masks_drawn_on)
    if not any(holds_structures(case.mask_source) for case in cases):
        return with_frames_as_cases(replace(dataset, labels=class_codes(labels) if labels else None))
    named = NamedMasks([case.mask_source for case in cases], class_words(labels) if labels else None, masks_drawn_on)
    return replace(
        dataset,
        labels={name: [value] for value, name in enumerate(named.selection, 1)},
        structures=named.selection,
        read_mask=lambda case, image: named.read(case.mask_source, image),
    )


def _expand_channels(case: Case) -> Case:
    """Return `case` with a multichannel TIFF file listed once for each of its channels."""
    if not case.further_channels:
        with suppress(InputError), reading(case.image):  # reported when the case is read
            return replace(case, further_channels=(case.image,) * (count_grayscale_channels(case.image) - 1))
    return case


def _is_series(image: Path) -> bool:
    return image.is_dir() or is_dicom(image)


def _holds_only_series(images: Path, masks: Path) -> bool:
    """Whether the folder of images has DICOM files, and no other images of its own."""
    others = [path for path in list_files(images, nested=False) if has_ending(path, READABLE)]
    if images == masks:
        others = [path for path in others if not has_mask_suffix(path)]
    return not others and any(map(is_dicom, list_files(images)))


def _describe_series(
    images: Path, masks: Path, name: str, table: Path | None, labels: GivenLabels | None, modality: str
) -> Dataset:
    """Here `modality` may be any name for the channel. If it is one of DICOM's, it also chooses the series."""
    from nnunet_ext.datasets.sources import dicom  # it needs the extra

    chosen = modality if modality.upper() in _DICOM_MODALITIES else None
    dataset = dicom.describe(images, masks, name=name, table=table, labels=labels, modality=chosen)
    return dataset if modality == "image" else replace(dataset, modality=modality)


def _named_by_tags(cases: Sequence[Case], table: Table, modality: str, problems: list[str]) -> tuple[list[Case], str]:
    """The table's cases, of which the DICOM series are named and grouped by their tags, and the modality."""
    from nnunet_ext.datasets.sources import dicom  # it needs the extra

    named, modalities = [], set()
    for case in cases:
        if _is_series(case.image):
            try:
                case, own = dicom.named_by_tags(
                    case, has_name="case" in table.columns, has_group="group" in table.columns
                )
            except InputError as error:
                problems.append(str(error))
                continue
            modalities.add(own)
        named.append(case)
    tags_tell = modality == "image" and len(modalities) == len(table.images) == 1
    return named, modalities.pop() if tags_tell else modality


def _table_if_readable(path: Path | None) -> Table | None:
    """Otherwise its problem is reported later, together with those of the files."""
    try:
        return read_table(path) if path else None
    except InputError:
        return None


def _cases_by_name(images: Path, masks: Path) -> tuple[list[Case], list[str]]:
    """Pair the files of two folders. A mask may be a subfolder, with a file for each structure."""
    image_files, image_folders, problems = _contents(images, beside=masks)
    is_one_directory = masks.is_dir() and images.samefile(masks)
    if is_one_directory:
        mask_files, mask_folders = [path for path in image_files if has_mask_suffix(path)], image_folders
        image_files, image_folders = sorted(set(image_files).difference(mask_files)), []
    else:
        mask_files, mask_folders, more = _contents(masks, beside=images, with_dicom=True)
        problems += more

    all_masks = drop_previews(mask_files) + mask_folders
    matching = match_by_name(image_files, all_masks)
    cases = [Case(stem(image.name), image, mask, group=stem(image.name)) for image, mask in matching.pairs.values()]
    cases += _cases_of_channels(matching, problems)
    cases = attach_numbered_masks(cases, matching, is_one_directory=is_one_directory)

    unpaired_folders = [path for path in mask_folders if path in matching.lone_masks]
    matching.lone_masks = [path for path in matching.lone_masks if path not in unpaired_folders]
    by_table = f"give {_cases()} a table with the columns `image` and `mask`"
    for folder in image_folders + unpaired_folders:
        problems.append(f"{folder}: holds images too. Put all in one folder, or {by_table}.")
    problems += matching.problems(f"Name each mask like its image, maybe with a suffix such as _mask, or {by_table}.")
    return sorted(cases, key=lambda case: case.name.casefold()), problems


def _cases_of_channels(matching: Matching, problems: list[str]) -> list[Case]:
    """Take the files out of `matching` that pair under nnU-Net's names: CASE_0000, CASE_0001 and the mask CASE."""
    channels = group_channels(matching.without_mask)
    by_case_name = match_by_name([Path(name) for name in channels], matching.lone_masks)
    cases, used = [], set()
    for name, mask in by_case_name.pairs.values():
        files = channels[name.name]
        if sorted(files) != list(range(len(files))):
            problems.append(f"{mask}: its images' numbers, {sorted(files)}, aren't channels that count from 0000.")
        first, *further = (files[channel] for channel in sorted(files))
        cases.append(Case(name.name, first, mask, group=name.name, further_channels=tuple(further)))
        used |= {mask, *files.values()}
    matching.without_mask = [path for path in matching.without_mask if path not in used]
    matching.lone_masks = [path for path in matching.lone_masks if path not in used]
    return cases


def _contents(folder: Path, *, beside: Path, with_dicom: bool = False) -> tuple[list[Path], list[Path], list[str]]:
    """The folder's images, the folders below it that hold some, and problems with what would be passed over."""
    nested = folder in beside.parents
    files = [path for path in list_files(folder) if not (nested and beside in path.parents)]
    dicom = {path for path in files if with_dicom and path.parent == folder and is_dicom(path)}
    readable = [path for path in files if has_ending(path, READABLE) or path in dicom]
    subfolders = sorted({path.parent for path in readable} - {folder})
    problems = unread_problems([path for path in files if path not in dicom])
    return [path for path in readable if path.parent == folder], subfolders, problems


def _unlisted_note(images: Path, cases: Sequence[Case]) -> list[str]:
    listed = set[Path]()
    for case in cases:
        listed.update([case.image, case.mask, *case.further_channels, *(case.structure_files or {}).values()])
    files = [path for path in list_files(images) if has_ending(path, READABLE)]
    unlisted = [str(path.relative_to(images)) for path in files if not {path, path.parent} & listed]
    if not unlisted:
        return []
    return [f"The table doesn't name {len(unlisted)} images, which are left out: {some_of(unlisted)}"]


def _channel_names(cases: Sequence[Case], modality: str, of_columns: Sequence[str]) -> list[str]:
    """Those that `modality` lists with commas, or else those of the table's columns, or else `modality` for each."""
    count = 1 + max((len(case.further_channels) for case in cases), default=0)
    listed = [name.strip() for name in modality.split(",")]
    if len(listed) == count and (count > 1 or modality != "image"):
        return listed
    if len(listed) > 1 and count > 1:
        raise InputError(f"{option('--modality', 'modality')} names {len(listed)} channels, but there are {count}.")
    if modality == "image" and len(of_columns) == count:
        return [name or modality for name in of_columns]
    return [modality] * count


def _cases() -> str:
    return option("--cases", "cases=")
