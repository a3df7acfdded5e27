"""Puts a volume on the voxel grid of another one: a mask on its image, or a channel on the first channel.

A header can give several geometries: NIfTI has a qform and an sform, and the spacing may be in a unit that most
programs ignore. A program that derives a file from a scan copies only the geometry that it uses. So two files are
compared in each interpretation of their headers, and not only in the one that nnU-Net uses.
"""

from typing import NamedTuple

import numpy as np

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.image import Geometry, Grid, Image, OnGrid, grid_difference
from nnunet_ext.imaging.nifti import has_qform, parse_transforms
from nnunet_ext.imaging.orientation import Turn, find_nearest_turn, in_order_of


class _Interpretations(NamedTuple):
    """The geometries of one header. Only `default` is converted to millimeters."""

    default: Geometry
    qform: Geometry
    sform: Geometry


def align_volume(pixels: np.ndarray, geometry: Geometry, target: OnGrid) -> tuple[np.ndarray, Geometry]:
    """Return a volume's voxels in the orientation of `target`, and their geometry.

    If the two are on one grid in any interpretation of their headers, the geometry is that of `target`. Otherwise it
    is the volume's own, in the nearest orientation, so that `grid_difference` describes the mismatch.

    Raises:
        InputError: If two interpretations fit with different orientations. The message doesn't name the file.
    """
    assert target.geometry is not None
    if len(geometry.spacing) != len(target.geometry.spacing):
        return pixels, geometry
    interpretations = _list_interpretations(geometry)
    turns = [
        _find_exact_turn(Image(pixels, candidate), Grid(target.shape, target_candidate))
        if _may_adopt_spacing(geometry, candidate, target.geometry)
        else None
        for candidate, target_candidate in zip(interpretations, _list_interpretations(target.geometry), strict=True)
    ]
    distinct_turns = {turn for turn in turns if turn}
    if not distinct_turns:
        return in_order_of(pixels, geometry, target.geometry)
    if len(distinct_turns) == 1:
        return distinct_turns.pop().apply(pixels, geometry)[0], target.geometry

    same_default, same_qform, same_sform = (turn is not None and turn.changes_nothing for turn in turns)
    if same_sform and geometry.nifti_header and target.geometry.nifti_header:
        return pixels, target.geometry  # saved with nibabel's `affine`
    # A file with only an sform may have been reoriented by that sform, and have the target's qform by coincidence.
    is_sform_only = geometry.nifti_header is not None and not has_qform(geometry.nifti_header)
    is_consistent = interpretations.qform.difference(interpretations.sform) is None
    if (same_default or same_qform) and is_consistent and not is_sform_only:
        return pixels, target.geometry  # saved by an ITK program, which writes one geometry into both transforms
    raise InputError(
        "fits its partner in one orientation by the NIfTI qform and in another by the sform, so it may be mirrored. "
        "In the file whose qform and sform differ, set both to the correct transform."
    )


def align_image(image: Image, target: OnGrid) -> Image:
    """Return `image` after `align_volume`, or unchanged unless both are volumes."""
    if image.geometry is None or target.geometry is None:
        return image
    return Image(*align_volume(image.pixels, image.geometry, target))


def _list_interpretations(geometry: Geometry) -> _Interpretations:
    if geometry.nifti_header is None:
        return _Interpretations(geometry, *[geometry.convert_to_header_units()] * 2)
    return _Interpretations(geometry, *parse_transforms(geometry.nifti_header, geometry))


def _may_adopt_spacing(geometry: Geometry, candidate: Geometry, target: Geometry) -> bool:
    """Return False if `geometry` has a spacing from a unit or from `pixdim` that both `candidate` and `target` lack.

    Adopting the geometry of `target` would discard it. ACDC's headers all have the same sform, whatever their spacing.
    """
    return any(np.allclose(sorted(geometry.spacing), sorted(other.spacing), 1e-3, 0) for other in (candidate, target))


def _find_exact_turn(volume: Image, target: Grid) -> Turn | None:
    """Return the permutation and flips of axes that put `volume` on `target`, if there are any."""
    assert volume.geometry is not None
    turn = find_nearest_turn(volume.geometry, target.geometry)
    return None if grid_difference(Image(*turn.apply(volume.pixels, volume.geometry)), target) else turn
