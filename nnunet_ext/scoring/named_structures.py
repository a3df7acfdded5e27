"""Scores masks of which some name their structures. Those may overlap, and each is scored as it was drawn."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.classes import BACKGROUND, IGNORE, labels_option
from nnunet_ext.imaging.exif import DrawnOn
from nnunet_ext.imaging.image import OnGrid
from nnunet_ext.imaging.io import reading
from nnunet_ext.imaging.masks import Mask, laid_on, read_mask
from nnunet_ext.imaging.named_masks import NamedMasks, holds_structures, own_grid, read_structures, structures_in
from nnunet_ext.imaging.structures import (
    MAY_BE_ABSENT,
    Selection,
    label_map,
    list_names,
    matching,
    plain_name,
    select_all,
)
from nnunet_ext.scoring.meaning import Description, Descriptions, find_label_values
from nnunet_ext.scoring.metrics import score_structures
from nnunet_ext.scoring.pairs import Pair, Rows, add_case_columns, get_spacing
from nnunet_ext.scoring.structure_masks import (
    CroppedMask,
    StructureMasks,
    add_ignore_label,
    restore_overlaps,
    split_label_map,
)

if TYPE_CHECKING:
    from nnunet_ext.scoring.dicom_masks import DicomMasks


class NamedMaskScorer:
    """Scores pairs of masks by class name. A label map's names come from its `dataset.json` or from the other masks.

    Args:
        pairs: All pairs that will be scored.
        descriptions: The `dataset.json` of each side, if it has one.
        user_selection: The classes of `--labels`, if any.
        drawn_on: For masks of 2D images that have an EXIF tag.
        dicom: The DICOM files of both sides, if any.
    """

    def __init__(
        self,
        pairs: Sequence[Pair],
        descriptions: Descriptions,
        user_selection: Selection | None,
        drawn_on: DrawnOn | None,
        dicom: "DicomMasks | None",
    ) -> None:
        self._drawn_on, self._dicom = drawn_on, dicom
        references, predictions = zip(*pairs, strict=True)
        self._descriptions: dict[Path, Description] = {}
        for files, description in zip((references, predictions), descriptions, strict=True):
            if description and not any(map(holds_structures, files)):
                self._descriptions = dict.fromkeys(files, description)
        description = next(iter(self._descriptions.values()), None)

        sources = [path for path in (*references, *predictions) if path not in self._descriptions]
        selection = user_selection or _default_selection(references, predictions, description)
        self._named = NamedMasks(sources, selection, drawn_on)
        self._names = [name for name in self._named.selection if name != IGNORE]
        _check_names_are_shared(self._named.selection, references, predictions)
        self._label_values = find_label_values(description, self._names) if description else {}

        # `predict` writes its SEG and RTSTRUCT files from a label map, unless the model has regions.
        self._predictions_are_exclusive = descriptions[1] is not None and not descriptions[1].labels.has_regions
        # A class that isn't scored may still hide a part of one that is.
        self._unscored = _select_unscored(description or descriptions[1], sources, self._names)
        self._label_map_readers = [self._named]
        if self._unscored and not all(map(holds_structures, sources)):
            self._label_map_readers.append(NamedMasks(sources, self._unscored, drawn_on))

    def score_pair(self, pair: Pair, tolerance: float) -> Rows:
        """Return a row for each class that either mask has."""
        reference_path, prediction_path = pair
        label_maps = {path: read_mask(path) for path in pair if not holds_structures(path)}
        grid = next(iter(label_maps.values()), None) or _grid_of_either(pair, self._dicom)
        is_reference_exclusive, is_prediction_exclusive = (self._is_exclusive(path) for path in pair)
        is_prediction_exclusive |= self._predictions_are_exclusive and not is_reference_exclusive
        unscored = self._unscored if is_reference_exclusive != is_prediction_exclusive else {}

        reference, prediction = (
            self._split_label_map(path, label_maps[path], grid, unscored, may_lack=may_lack)
            if path in label_maps
            else self._rasterize_classes(path, grid, unscored, may_lack=may_lack)
            for path, may_lack in ((reference_path, False), (prediction_path, True))
        )
        prediction.pop(IGNORE, None)
        if is_prediction_exclusive:
            prediction = restore_overlaps(prediction, reference, only_nested=False)
        elif is_reference_exclusive:  # a prediction that leaks into a neighbor must not extend the reference
            reference = restore_overlaps(reference, prediction, only_nested=True)

        spacing = get_spacing(grid)
        rows = score_structures(reference, prediction, self._names, grid.shape, spacing, tolerance)
        return add_case_columns(rows, reference_path, spacing if grid.geometry and grid.geometry.calibrated else None)

    def _is_exclusive(self, path: Path) -> bool:
        """Return whether the mask at `path` can give a voxel only one class."""
        if path in self._descriptions:
            return not self._descriptions[path].labels.has_regions
        return not holds_structures(path)

    def _split_label_map(
        self, path: Path, mask: Mask, grid: OnGrid, unscored: Selection, *, may_lack: bool
    ) -> StructureMasks:
        description = self._descriptions.get(path)
        if description is None:
            masks: StructureMasks = {}
            for reader in self._label_map_readers:
                codes = reader.read(path, grid, may_lack=may_lack or reader is not self._named).codes
                masks |= split_label_map(codes, {name: [value] for value, name in enumerate(reader.selection, 1)})
            return masks
        with reading(path):
            mask = laid_on(mask, grid, "upright")  # as `convert` and nnU-Net write masks
        labels = description.labels
        structures = {name: values for name, values in labels.structures.items() if name in unscored}
        structures |= self._label_values
        codes = description.labelling.decode(mask, path)
        return split_label_map(codes, add_ignore_label(structures, labels.ignore_label))

    def _rasterize_classes(self, path: Path, grid: OnGrid, unscored: Selection, *, may_lack: bool) -> StructureMasks:
        structures = read_structures(path, grid, self._drawn_on)
        masks: StructureMasks = {}
        for name, patterns in {**self._named.selection, **unscored}.items():
            selection = {name: [*patterns, MAY_BE_ABSENT] if may_lack or name in unscored else patterns}
            with reading(path):
                labels = label_map(structures, selection, grid.shape, self._named.class_parts)
                mask = split_label_map(labels, {name: [1]}).get(name)
            if mask:
                masks[name] = CroppedMask(mask.box, mask.voxels)  # a copy, which frees the rest of the image
        if IGNORE in masks:  # as in `convert`, a smaller class isn't ignored
            ignored = masks[IGNORE]
            voxels = ignored.voxels
            for name in self._names:
                if name in masks and masks[name].voxel_count <= ignored.voxel_count:
                    voxels &= ~masks[name].crop_to(ignored.box)
            masks[IGNORE] = CroppedMask(ignored.box, voxels)
        return masks


def _select_unscored(description: Description | None, sources: Sequence[Path], scored: Sequence[str]) -> Selection:
    """Return the label maps' classes that aren't `scored`, each with the names of its structures."""
    if description and all(map(holds_structures, sources)):
        originals = description.originals.structures if description.originals else {}
        classes = {name: [name, *originals.get(name, [])] for name in description.labels.structures}
    else:
        classes = select_all(structure.name for structure in structures_in(sources) if structure.number is not None)
    excluded = {BACKGROUND, IGNORE, *map(plain_name, scored)}
    return {name: patterns for name, patterns in classes.items() if plain_name(name) not in excluded}


def _default_selection(
    references: Sequence[Path], predictions: Sequence[Path], description: Description | None
) -> Selection:
    """The structures that the model was trained on, or else those of the references."""
    if description and description.originals and description.originals.structures:
        return description.originals.structures
    found = select_all(structure.name for structure in structures_in(references) or structures_in(predictions))
    if description is None or len(found) == len(description.labels.structures) == 1:
        return found
    return select_all(description.labels.structures)


def _check_names_are_shared(selection: Selection, references: Sequence[Path], predictions: Sequence[Path]) -> None:
    """A class that no prediction has was missed, unless the predictions have a name for it that we don't know."""
    true_structures, predicted = structures_in(references), structures_in(predictions)
    if not true_structures:
        return
    patterns = [pattern for own in selection.values() for pattern in own]
    known = {structure.name for pattern in patterns for structure in matching(pattern, predicted)}
    others = [own for own in predicted if own.name not in known and not matching(own.name, true_structures)]
    for name, own_patterns in selection.items():
        if others and name != IGNORE and not any(matching(pattern, predicted) for pattern in own_patterns):
            raise InputError(
                f"No prediction has the structure {name!r}, but they have {list_names(others)}. Give a class both of "
                f"its names with {labels_option()}, as in a={name} a={others[0].name}, or leave it out."
            )


def _grid_of_either(pair: Pair, dicom: "DicomMasks | None") -> OnGrid:
    """The larger one, since Slicer may crop a segmentation."""
    grids = [grid for grid in map(own_grid, pair) if grid is not None]
    if dicom and not grids:
        return dicom.grid_of(pair)
    return max(grids, key=lambda grid: math.prod(grid.shape))
