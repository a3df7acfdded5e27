"""Masks that name their structures: RTSTRUCT and SEG files, Slicer's segmentations, and a file for each structure.

They are matched by those names, whatever number each file gives them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging import slicer
from nnunet_ext.imaging.class_finding import choose_classes, list_polarity_errors
from nnunet_ext.imaging.classes import BACKGROUND, IGNORE, labels_option
from nnunet_ext.imaging.dicom import is_dicom
from nnunet_ext.imaging.exif import DrawnOn
from nnunet_ext.imaging.finding import find_structure_files
from nnunet_ext.imaging.image import OnGrid
from nnunet_ext.imaging.io import reading
from nnunet_ext.imaging.mask_survey import survey
from nnunet_ext.imaging.masks import Mask, code_text, laid_on, orientation_of, read_mask, tally
from nnunet_ext.imaging.structures import (
    MAY_BE_ABSENT,
    Selection,
    Structure,
    check_selection,
    find_class_parts,
    label_map,
    matching,
    plain_name,
    select_all,
)

MaskSource = Path | Mapping[str, Path] | tuple[Path, ...]
"""One case's mask: a file, a folder with a file for each structure, such files by their structures' names, or the
RTSTRUCT and SEG files of one series."""


def holds_structures(source: MaskSource) -> bool:
    """Whether a mask names its structures, and doesn't merely number them."""
    return not isinstance(source, Path) or source.is_dir() or slicer.is_segmentation(source) or is_dicom(source)


def read_structures(source: MaskSource, grid: OnGrid | None, drawn_on: DrawnOn | None = None) -> list[Structure]:
    """The structures of a mask that `holds_structures`.

    Args:
        source: The mask.
        grid: The image or the other mask, on which they are to be drawn. Listing their names needs none.
        drawn_on: For masks of photographs that have an EXIF tag.
    """
    if isinstance(source, Path) and is_dicom(source):
        source = (source,)
    if isinstance(source, tuple):
        from nnunet_ext.imaging.dicom import masks  # it needs the extra

        return masks.read_structures(source, grid)
    if isinstance(source, Path) and not source.is_dir():
        return slicer.read_segments(source, grid)
    return [Structure(name, partial(_draw_file, path, grid, drawn_on)) for name, path in _files(source).items()]


def own_grid(source: MaskSource) -> OnGrid | None:
    """The grid on which a mask that `holds_structures` is stored, if its format has one."""
    if isinstance(source, tuple) or (isinstance(source, Path) and is_dicom(source)):
        return None
    if isinstance(source, Path) and not source.is_dir():
        return slicer.grid_of(source)
    return read_mask(next(iter(_files(source).values())))


class NamedMasks:
    """A set of masks, some or all of which name their structures. The others must use the numbers that those give.

    Args:
        sources: Every mask of the set.
        selection: The classes. By default each structure is one.
        drawn_on: For masks of photographs that have an EXIF tag.

    Attributes:
        selection: The classes, in the order of their label values, from 1.
        class_parts: The combinations of structures that make up each class in the masks.
    """

    def __init__(
        self, sources: Sequence[MaskSource], selection: Selection | None, drawn_on: DrawnOn | None = None
    ) -> None:
        self._drawn_on = drawn_on
        cases = _list_structures(sources)
        self._structures = _deduplicate_structures(cases)
        if selection:
            check_selection(selection, self._structures)
            self._check_numbers(selection)
            if all(pattern.isdecimal() for patterns in selection.values() for pattern in patterns):
                selection = dict(sorted(selection.items(), key=lambda item: min(map(int, item[1]))))  # as for any mask
        self.selection = _in_label_order(selection or select_all(structure.name for structure in self._structures))
        self.class_parts = find_class_parts(self.selection, cases)

    def read(self, source: MaskSource, grid: OnGrid, *, may_lack: bool = False) -> Mask:
        """One mask's label values, on the grid of its image or partner. With `may_lack`, any class may be missing."""
        selection = self.selection
        if may_lack:
            selection = {name: [*patterns, MAY_BE_ABSENT] for name, patterns in selection.items()}
        path = _first_path(source)
        if holds_structures(source):
            structures = read_structures(source, grid, self._drawn_on)
        else:
            structures = self._numbered_structures(path, grid)
        with reading(path):
            labels = label_map(structures, selection, grid.shape, self.class_parts)
        return Mask(labels, grid.geometry, orientation=orientation_of(grid))

    def _check_numbers(self, selection: Selection) -> None:
        """A number in `--labels` mustn't mean the liver in one file and the tumour in another."""
        for patterns in selection.values():
            for number in filter(str.isdecimal, patterns):
                names = list(select_all(structure.name for structure in matching(number, self._structures)))
                if len(names) > 1:
                    raise InputError(
                        f"The masks' headers give the number {number} to {' and to '.join(names)}. Choose structures "
                        f"by their names, as in {labels_option(CLASS=names[0])}, or leave that out."
                    )

    def _numbered_structures(self, path: Path, grid: OnGrid) -> list[Structure]:
        """Those of a mask without names."""
        names = list(select_all(structure.name for structure in self._structures))
        mask = _on_grid(path, grid, self._drawn_on)
        if len(names) == 1:
            inside = _foreground(mask, path)
            return [Structure(names[0], lambda: inside, self._structures[0].number)]

        numbered = {(own.number, plain_name(own.name)): own for own in self._structures if own.number is not None}
        by_number = {number: structure for (number, _), structure in numbered.items()}
        if not len(numbered) == len(by_number) == len({name for _, name in numbered}):
            raise InputError(
                f"{path}: has no names for its values, and the masks that have names number them in several ways. "
                "Save it with its names too."
            )
        if unknown := tally(mask.codes).keys() - {0, *by_number}:
            raise InputError(
                f"{path}: has the value {code_text(min(unknown))}, to which none of the other masks gives a name. "
                "Save it with its names too."
            )
        return [Structure(own.name, partial(np.equal, mask.codes, number), number) for number, own in by_number.items()]


def structures_in(sources: Sequence[MaskSource]) -> list[Structure]:
    """One structure for each name and number that the masks have. They aren't to be drawn."""
    return _deduplicate_structures(_list_structures(sources))


def _list_structures(sources: Sequence[MaskSource]) -> list[list[Structure]]:
    """Return the structures of each mask that names them, from its header."""
    return [read_structures(source, None) for source in filter(holds_structures, sources)]


def _deduplicate_structures(cases: Sequence[Sequence[Structure]]) -> list[Structure]:
    distinct: dict[tuple[str, int | None], Structure] = {}
    for structures in cases:
        for structure in structures:
            distinct.setdefault((structure.name, structure.number), structure)
    return list(distinct.values())


def _in_label_order(selection: Selection) -> Selection:
    """Without the background, and with the ignore label last, as nnU-Net requires."""
    classes: dict[str, list[str]] = defaultdict(list)
    for name in sorted(selection, key=lambda name: name.lower() == IGNORE):
        if name.lower() != BACKGROUND:
            classes[IGNORE if name.lower() == IGNORE else name] += selection[name]
    if not classes.keys() - {IGNORE}:
        raise InputError("The masks have no structure besides the background.")
    return dict(classes)


def _first_path(source: MaskSource) -> Path:
    """By which a message names the mask."""
    if isinstance(source, Path):
        return source
    paths = source if isinstance(source, tuple) else source.values()
    return next(iter(paths), Path("A row without masks"))


def _files(source: Path | Mapping[str, Path]) -> Mapping[str, Path]:
    return find_structure_files(source) if isinstance(source, Path) else source


def _draw_file(path: Path, grid: OnGrid | None, drawn_on: DrawnOn | None) -> np.ndarray:
    mask = read_mask(path) if grid is None else _on_grid(path, grid, drawn_on)
    return _foreground(mask, path)


def _on_grid(path: Path, grid: OnGrid, drawn_on: DrawnOn | None) -> Mask:
    mask = read_mask(path)
    with reading(path):
        return laid_on(mask, grid, drawn_on)


def _foreground(mask: Mask, path: Path) -> np.ndarray:
    surveys = [survey(mask, path)]
    if list_polarity_errors(surveys):
        raise InputError(f"{path}: its palette starts with white, so black may be the structure. Save it as grayscale.")
    classes, problems = choose_classes(surveys, None)
    if problems or len(classes.names) > 2:
        raise InputError(f"{path}: should hold one structure, but has other values than 0 and one more.")
    return classes.decode(mask.codes) != 0
