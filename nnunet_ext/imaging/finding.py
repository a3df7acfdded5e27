"""Finds the files of cases, and pairs them: images with masks, and references with predictions."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nnunet_ext._utils.problems import collapse, some_of
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom import is_dicom
from nnunet_ext.imaging.formats import DOCUMENT, READABLE, READABLE_NAMES, SLICER, TIFF, VOLUME, has_ending, stem

logger = logging.getLogger(__name__)

OVERLAYS = "overlays"
"""The subfolder in which `predict` draws its masks over their images."""

_PACK = r"\.(?:npz|h5|hdf5)"

_MASK_WORD = "(?:mask|segmentation|lesion|gt|seg|label)"
_MASK_SUFFIX = re.compile(rf"[-_ .]{_MASK_WORD}$")
_NUMBERED_MASK = re.compile(rf"(.+)[-_ .]({_MASK_WORD}[-_ .]?(?:\d+|\(\d+\)))")
_PREVIEW = r"^preview(?:_\w+)?\.png"
"""The rendering that TotalSegmentator writes into its output directory."""
_CHANNEL_SUFFIX = re.compile(r"(.+)_(\d{4})")

Pairs = dict[str, tuple[Path, Path]]
Keyed = Iterable[tuple[str, Path]]
"""Files, each with the key of its case."""


def list_files(source: Path, *, nested: bool = True) -> Iterator[Path]:
    """Every file below `source`, in a fixed order, without what file managers and archivers leave behind."""
    if not source.is_dir():
        raise InputError(f"{source} isn't a folder.{' Unpack it first.' if source.is_file() else ''}")

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: can't be listed ({error.strerror}).")

    for parent, folders, names in os.walk(source, followlinks=True, onerror=refuse):
        folders[:] = sorted(name for name in folders if nested and _is_users_folder(name))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def find_pairs(
    source: Path, *, image: str, mask: str, example: str, endings: tuple[str, str] = (".nii.gz", ".nii.gz")
) -> tuple[Pairs, list[str]]:
    """Pair the images and masks of a published layout, whatever lies beside them.

    Args:
        source: The folder to search.
        image: A pattern for the end of an image's path, in any letter case. Its group is the case's key.
        mask: The same for a mask.
        example: Of the layout, for messages.
        endings: Those of images and of masks in the download. A file in another format counts only where its case
            has none in this one.

    Returns:
        The pairs by their keys, in lower case, and the problems.
    """
    files = list(list_files(source))

    def keyed_by(pattern: str, ending: str) -> Keyed:
        candidates = defaultdict(list)
        for path in files:
            if found := re.search(f"/{pattern}$", path.absolute().as_posix(), re.IGNORECASE):
                candidates[found[1].lower()].append(path)
        for key, paths in candidates.items():
            as_published = [path for path in paths if path.name.lower().endswith(ending)]
            yield from ((key, path) for path in as_published or paths)

    matching = match(keyed_by(image, endings[0]), keyed_by(mask, endings[1]))
    pairs, problems = matching.pairs, matching.problems(f"Download it again, or check the layout: {example}.")
    if not pairs and not problems:
        problems = pack_problems(files) or [f"{source}: holds no case. Expected files such as {example}."]
    return pairs, problems


@dataclass
class Matching:
    """Files and masks, sorted by their cases' keys."""

    pairs: Pairs = field(default_factory=dict)
    without_mask: list[Path] = field(default_factory=list)
    lone_masks: list[Path] = field(default_factory=list)
    doubled: list[list[Path]] = field(default_factory=list)
    """Files of one side that have the same key."""

    def doubled_problems(self) -> list[str]:
        return [_doubled_text(paths) for paths in self.doubled]

    def problems(self, way_out: str = "") -> list[str]:
        """What keeps images and masks from making a data set. `way_out` is said about files without a partner."""
        problems = self.doubled_problems()
        problems += [f"{path}: an image without a mask. {way_out}".strip() for path in self.without_mask]
        problems += [f"{path}: a mask without an image. {way_out}".strip() for path in self.lone_masks]
        return problems


def match(files: Keyed, masks: Keyed) -> Matching:
    """Pair files with the masks of the same key."""
    files_by_key, masks_by_key = _by_key(files), _by_key(masks)
    matching = Matching()
    for key in sorted(files_by_key.keys() | masks_by_key.keys()):
        own_files, own_masks = files_by_key[key], masks_by_key[key]
        doubled = [paths for paths in (own_files, own_masks) if len(paths) > 1]
        matching.doubled += doubled
        if not own_masks:
            matching.without_mask.append(own_files[0])
        elif not own_files:
            matching.lone_masks.append(own_masks[0])
        elif not doubled:
            matching.pairs[key] = own_files[0], own_masks[0]
    return matching


def match_by_name(
    files: Collection[Path], masks: Iterable[Path], key_of: Callable[[Path], str] | None = None
) -> Matching:
    """Pair files with the masks of their names, in any letter case and format, with or without a suffix like _mask."""
    key_of = key_of or case_key
    keys = {key_of(path) for path in files}
    keyed_masks = []
    for path in masks:
        key = key_of(path)
        keyed_masks.append((key if key in keys else without_mask_suffix(key), path))
    return match([(key_of(path), path) for path in files], keyed_masks)


def without_mask_suffix(key: str) -> str:
    return _MASK_SUFFIX.sub("", key)


def split_numbered_mask(path: Path) -> tuple[str, str] | None:
    """Return the case key and the suffix of a file such as `x_mask_1.png`: ("x", "mask_1"). None for other names."""
    parts = _NUMBERED_MASK.fullmatch(case_key(path))
    return (parts[1], parts[2]) if parts else None


def case_key(path: Path) -> str:
    """What the files of one case have in common."""
    return stem(path.name).casefold()


def has_mask_suffix(path: Path) -> bool:
    return has_ending(path, SLICER) or _MASK_SUFFIX.search(case_key(path)) is not None


def images_in(folder: Path) -> dict[str, Path]:
    """The folder's own pictures and volumes, by their `case_key`. There must be some, and one for each key."""
    return _index_images(folder, list(list_files(folder, nested=False)))


def _index_images(directory: Path, files: Sequence[Path]) -> dict[str, Path]:
    readable = [path for path in files if has_ending(path, READABLE)]
    if not readable:
        raise InputError(f"{directory} holds no {READABLE_NAMES} file.")
    if problems := unread_problems(files):
        raise InputError("\n".join(collapse(problems)))
    found = {}
    for key, paths in _by_key((case_key(path), path) for path in readable).items():
        if len(paths) > 1:
            raise InputError(_doubled_text(paths))
        found[key] = paths[0]
    return found


def find_structure_files(directory: Path) -> dict[str, Path]:
    """Return the masks in a directory that has a file for each structure, by the structures' names.

    A 2D image among volumes is a preview or a screenshot. A TIFF file is kept, since it may be a stack.
    """
    files = list(list_files(directory, nested=False))
    if any(has_ending(path, VOLUME) for path in files):
        files = [path for path in files if has_ending(path, f"{VOLUME}|{TIFF}") or not has_ending(path, READABLE)]
    return {stem(path.name): path for path in _index_images(directory, files).values()}


def drop_previews(masks: Sequence[Path]) -> list[Path]:
    """Return `masks` without TotalSegmentator's previews, if any of them is a volume."""
    has_volumes = any(has_ending(path, VOLUME) for path in masks)
    return [path for path in masks if not (has_volumes and has_ending(path, _PREVIEW))]


def masks_in(folder: Path) -> list[Path]:
    """The masks in a folder: its pictures and volumes, and its subfolders, which hold a file for each structure."""
    files = drop_previews([path for path in list_files(folder, nested=False) if has_ending(path, READABLE)])
    return files + [path for path in folders_of_images(folder) if path.name != OVERLAYS]


def find_inputs(inputs: Iterable[Path]) -> list[Path]:
    """The named files, and the images in the named folders. Those that we can't read are among them, to be reported."""
    files: list[Path] = []
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path} doesn't exist.")
        if not path.is_dir():
            files.append(path)
            continue
        own_files = list(list_files(path, nested=False))
        readable, unread = [file for file in own_files if has_ending(file, READABLE)], unread_images(own_files)
        dicom = dicom_files_in(path)
        images = dicom + readable if dicom else sorted(readable + unread)
        if not images:
            raise InputError(f"{path} holds no {READABLE_NAMES} file, and no DICOM. Only DICOM may lie in subfolders.")
        if dicom and (others := sorted(set(unread).difference(dicom))):  # no error: an export often has a viewer
            logger.warning("These aren't images that we can read: %s.", some_of([file.name for file in others]))
        if subfolders := [folder.name for folder in folders_of_images(path)]:
            logger.warning(
                "Subfolders aren't read, except for DICOM. To predict %s too, name them as inputs.", some_of(subfolders)
            )
        files += images
    # A link keeps its own name, which names its mask.
    return list({path.parent.resolve() / path.name: path for path in files}.values())


def unread_images(files: Sequence[Path]) -> list[Path]:
    """Those files that may be cases, in formats that we can't read.

    Documents aren't among them, nor are sidecars: files that are named like a readable one, as a .raw is like its .mhd.
    """
    readable = {(path.parent, case_key(path)) for path in files if has_ending(path, READABLE)}
    unread = []
    for path in files:
        name = unicodedata.normalize("NFC", path.name).casefold()
        without_endings = [name[: dot.start()] for dot in re.finditer(r"\.", name)]
        is_sidecar = any((path.parent, key) in readable for key in without_endings)
        if not is_sidecar and not has_ending(path, f"{READABLE}|{DOCUMENT}"):
            unread.append(path)
    return unread


def unread_problems(files: Sequence[Path]) -> list[str]:
    """A problem for each file that would be passed over, although it may be a case."""
    unread = unread_images(files)
    problems = pack_problems(unread)
    for path in unread:
        if is_dicom(path):
            problems.append(
                f"{path}: DICOM among other formats. Give the series a folder of their own, or move it away."
            )
        elif not has_ending(path, _PACK):
            problems.append(f"{path}: a format that can't be read. Save it as {READABLE_NAMES}, or move it away.")
    return problems


def folders_of_images(folder: Path) -> list[Path]:
    """The subfolders that hold pictures or volumes themselves."""
    found = []
    for path in sorted(folder.iterdir()):
        can_be_listed = _is_users_folder(path.name) and path.is_dir() and os.access(path, os.R_OK | os.X_OK)
        if can_be_listed and any(has_ending(file, READABLE) for file in list_files(path, nested=False)):
            found.append(path)
    return found


def _is_users_folder(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def group_channels(files: Iterable[Path], ending: str | None = None) -> dict[str, dict[int, Path]]:
    """Each case's files by channel number, of those that have nnU-Net's names: `CASE_0000`, `CASE_0001` and so on.

    With an `ending`, only files with exactly that ending count, as in nnU-Net.
    """
    cases: dict[str, dict[int, Path]] = defaultdict(dict)
    for path in files:
        if ending is None:
            name = stem(path.name)
        elif path.name.endswith(ending):
            name = path.name.removesuffix(ending)
        else:
            continue
        if parts := _CHANNEL_SUFFIX.fullmatch(name):
            cases[parts[1]][int(parts[2])] = path
    return dict(cases)


def channels_in(folder: Path) -> dict[str, list[Path]]:
    """The files of each case in one of nnU-Net's image folders, in the order of their channels, by the case's name."""
    cases = group_channels(images_in(folder).values())
    return {name: [files[channel] for channel in sorted(files)] for name, files in cases.items()}


def dicom_files_in(folder: Path) -> list[Path]:
    """The DICOM files at any depth.

    A folder that has other images itself, and no DICOM file, stands for those alone: their originals may lie below it.
    """
    own_files = list(list_files(folder, nested=False))
    if any(has_ending(path, READABLE) for path in own_files) and not any(map(is_dicom, own_files)):
        return []
    return [path for path in list_files(folder) if is_dicom(path)]


def _by_key(files: Keyed) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for key, path in files:
        found[key].append(path)
    return found


def _doubled_text(paths: Iterable[Path]) -> str:
    return f"{' and '.join(map(str, paths))}: two files for one case. Keep one."


def pack_problems(files: Iterable[Path]) -> list[str]:
    packs = [path for path in files if has_ending(path, _PACK)]
    if not packs:
        return []
    return [
        f"{packs[0]}: one of {len(packs)} .npz or .h5 packs. Such packs are already clipped, scaled and sliced, and "
        "have lost their spacing. Convert the original download instead."
    ]
