"""DICOM series or 2D images with their masks, in any folders. The tags say what a case is called, and whose it is.

Folders and files are often named after the patient, so none of their names is stored.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from nnunet_ext._utils.problems import collapse
from nnunet_ext.datasets.case_table import apply_table
from nnunet_ext.datasets.description import Case, Dataset
from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.classes import GivenLabels, class_codes, class_words
from nnunet_ext.imaging.dicom import is_dicom
from nnunet_ext.imaging.dicom.images_2d import Image2D
from nnunet_ext.imaging.dicom.modalities import normalize_modality
from nnunet_ext.imaging.dicom.search import Contents, Scan, SeriesIndex, only_series, search
from nnunet_ext.imaging.dicom.series import describe_series
from nnunet_ext.imaging.finding import case_key, list_files, masks_in, pack_problems, without_mask_suffix
from nnunet_ext.imaging.formats import TIFF, VOLUME, has_ending
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.masks import Mask, read_mask
from nnunet_ext.imaging.named_masks import MaskSource, NamedMasks, holds_structures


def describe(
    source: Path,
    masks: Path | None = None,
    *,
    name: str = "Custom",
    table: Path | None = None,
    labels: GivenLabels | None = None,
    modality: str | None = None,
) -> Dataset:
    """A case for each series that has a mask. `convert_dicom` documents the other arguments.

    Args:
        source: Holds the series, and maybe their RTSTRUCT and SEG files.
        masks: A further folder, whose masks may also be in other formats.
    """
    files = list(dict.fromkeys([*list_files(source), *(list_files(masks) if masks else [])]))
    contents = search([path for path in files if is_dicom(path)])
    masks_of, problems = _masks_by_series(contents, masks_in(masks) if masks else [], source)
    chosen, notes, more = _series_with_masks(contents, masks_of, modality)
    problems += contents.problems + more
    if not chosen and not problems:
        problems = pack_problems(files) or [f"{source}: holds no DICOM series with a mask."]
    modalities = sorted({normalize_modality(series.header.modality) or "image" for series in chosen}) or ["image"]
    if len(modalities) > 1:
        choice = option(f"--modality {modalities[0]}", f"modality={modalities[0]!r}")
        problems.append(f"{source}: has masks on {' and '.join(modalities)} series. Choose one kind, as in {choice}.")

    cases = [Case(series.name, series.path, masks_of[series.name][0], series.header.patient) for series in chosen]
    if table:
        cases, more = _with_table(table, cases)
        problems += more
    if not all(series.header.has_patient_id for series in chosen):
        notes.append(
            "Some series have no PatientID, so their group is their study or, without its UID, the series. "
            "Other scans of these patients may leak."
        )
    dataset = Dataset(name, None, cases, None, modalities[0], notes=collapse(notes), problems=problems)
    return _with_reading(dataset, {masks_of[each.name][0]: (each, masks_of[each.name]) for each in chosen}, labels)


def named_by_tags(case: Case, *, has_name: bool, has_group: bool) -> tuple[Case, str]:
    """A case whose image, in a table, is a DICOM series: with what the table doesn't say, and with its modality."""
    series = only_series(case.image)
    name = case.name if has_name else series.name
    case = replace(case, name=name, group=case.group if has_group else series.header.patient)
    if has_name and has_group:  # neither has the PatientID, which `test --on` compares
        case = replace(case, private_subject_ids=(*case.private_subject_ids, series.header.patient))
    return case, normalize_modality(series.header.modality)


def _masks_by_series(
    contents: Contents, other_masks: Sequence[Path], source: Path
) -> tuple[dict[str, list[Path]], list[str]]:
    """Each series' masks, by its name, and the problems. DICOM masks refer to it, and others are named like it."""
    masks_of: dict[str, list[Path]] = defaultdict(list)
    problems = []
    index = SeriesIndex(contents.scans)
    for header in contents.masks:
        try:
            masks_of[index.source_of(header).name].append(header.path)
        except InputError as error:
            problems.append(str(error))

    volume_names, image_2d_names = _index_names(contents.series, source), _index_names(contents.images_2d, source)
    for path in other_masks:
        # A patient or a directory may have both kinds of scan.
        may_be_volume = path.is_dir() or has_ending(path, f"{VOLUME}|{TIFF}")
        indexes = [volume_names, image_2d_names] if may_be_volume else [image_2d_names, volume_names]
        keys = case_key(path), without_mask_suffix(case_key(path))
        names = next((sorted(index[key]) for index in indexes for key in keys if key in index), [])
        if not names:
            problems.append(
                f"{path}: a mask without an image. Name it like its image's file or directory, or its PatientID."
            )
        elif len(names) > 1:
            problems.append(f"{path}: its name fits {len(names)} series. Name it like one, such as {names[0]!r}.")
        elif masks_of[names[0]]:
            problems.append(f"{masks_of[names[0]][0]} and {path}: two files for one case. Keep one.")
        else:
            masks_of[names[0]].append(path)
    return masks_of, problems


def _index_names(scans: Sequence[Scan], source: Path) -> dict[str, set[str]]:
    """Return the case names for each key that a mask's file name may have."""
    names_by_key = defaultdict(set)
    for scan in scans:
        directories = [directory for directory in scan.path.parents if source in directory.parents]
        keys = [scan.header.patient, *map(case_key, [scan.path, *directories])]
        if isinstance(scan, Image2D):
            keys += [scan.add_frame_suffix(key) for key in keys]
        for key in (scan.name, *keys):
            names_by_key[key.casefold()].add(scan.name)
    return names_by_key


def _series_with_masks(
    contents: Contents, masks_of: Mapping[str, list[Path]], modality: str | None
) -> tuple[list[Scan], list[str], list[str]]:
    """Those of this modality, notes on what is left out, and a problem for the series of a patient without any mask."""
    scans_with_masks = [scan for scan in contents.scans if scan.name in masks_of]
    patients_with_masks = {scan.header.patient for scan in scans_with_masks}
    kinds_with_masks = {type(scan) for scan in scans_with_masks}
    chosen, notes, problems = [], list(contents.left_out), []
    for scan in contents.scans:
        if modality and normalize_modality(scan.header.modality) != normalize_modality(modality):
            notes.append(f"{describe_series(scan.header)}: left out, as it isn't {modality}.")
        elif scan.name in masks_of:
            chosen.append(scan)
        elif scan.header.patient in patients_with_masks or (kinds_with_masks and type(scan) not in kinds_with_masks):
            notes.append(f"{describe_series(scan.header)}: left out, as no mask was drawn on it.")
        else:
            problems.append(f"{describe_series(scan.header)}: an image without a mask. Add one, or move it away.")
    return chosen, notes, problems


def _with_table(table: Path, cases: Sequence[Case]) -> tuple[list[Case], list[str]]:
    """A row names a patient's id, and holds for all their series. A mask that isn't DICOM has a row of its own name."""
    row_names = [case.group if is_dicom(case.mask) else without_mask_suffix(case_key(case.mask)) for case in cases]
    stand_ins = {name: replace(case, name=name) for name, case in zip(row_names, cases, strict=True)}
    listed, problems = apply_table(table, list(stand_ins.values()))
    rows = dict(zip(stand_ins, listed, strict=True))
    updated = [
        replace(rows[name], name=case.name, image=case.image, mask=case.mask)
        for name, case in zip(row_names, cases, strict=True)
    ]
    return updated, problems


def _with_reading(
    dataset: Dataset, by_first_mask: Mapping[Path, tuple[Scan, list[Path]]], labels: GivenLabels | None
) -> Dataset:
    """The data set with its classes, and with the function that reads its cases."""
    sources: dict[Path, MaskSource] = {}
    for first, (_, paths) in by_first_mask.items():
        sources[first] = tuple(paths) if is_dicom(first) else first
    named = None
    if any(map(holds_structures, sources.values())):
        named = NamedMasks(list(sources.values()), class_words(labels) if labels else None)
        codes = {name: [value] for value, name in enumerate(named.selection, 1)}
        dataset = replace(dataset, labels=codes, structures=named.selection)
    elif labels and sources:
        dataset = replace(dataset, labels=class_codes(labels))

    def read(case: Case) -> tuple[Image, Mask]:
        series, _ = by_first_mask[case.mask]
        image = series.read()
        return image, named.read(sources[case.mask], image) if named else read_mask(case.mask)

    return replace(dataset, read=read)
