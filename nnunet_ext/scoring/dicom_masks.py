"""RTSTRUCT and SEG files among the masks to score: which case each belongs to, and on which voxels it is drawn."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nnunet_ext._utils.problems import collapse
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.dicom.headers import Header, case_name
from nnunet_ext.imaging.dicom.libraries import read_file
from nnunet_ext.imaging.dicom.search import Scan, SeriesIndex, search
from nnunet_ext.imaging.dicom.seg import common_grid
from nnunet_ext.imaging.dicom.series import Series
from nnunet_ext.imaging.finding import case_key
from nnunet_ext.imaging.image import OnGrid
from nnunet_ext.imaging.io import reading


class DicomMasks:
    """The masks among the DICOM files of the references and the predictions.

    Args:
        references: The DICOM files of that side. They may include the series that the masks were drawn on.
        predictions: Those of the other side.
    """

    def __init__(self, references: Sequence[Path], predictions: Sequence[Path]) -> None:
        sides = search(references), search(predictions)
        if damaged := [problem for side in sides for problem in side.problems]:
            raise InputError("\n".join(collapse(damaged)))
        self.references, self.predictions = ([header.path for header in side.masks] for side in sides)
        self._headers: dict[Path, Header] = {header.path: header for side in sides for header in side.masks}
        self._series: dict[Path, Scan] = {}
        index = SeriesIndex(sides[0].scans or sides[1].scans)
        for path, header in self._headers.items():
            with suppress(InputError):  # it is needed only for a pair that has no voxels of its own
                self._series[path] = index.source_of(header)

    def series_name(self, path: Path) -> str | None:
        """What `predict` calls the series of a mask, if the mask is DICOM and tells."""
        if path in self._series:
            return self._series[path].name
        header = self._headers.get(path)
        if header is None or len(header.source_series) != 1:
            return None
        return case_name(header.patient, *header.source_series)

    def keys(self, own: Sequence[Path], others: Sequence[Path]) -> dict[Path, str]:
        """What one side's masks are paired by: their series, if the other side has it, and else their files' names.

        Args:
            own: All masks of the side. One in another format goes before a DICOM mask of the same series.
            others: All masks of the other side.
        """
        wanted = {(self.series_name(path) or case_key(path)).casefold() for path in others}
        wanted -= {case_key(path) for path in own if path not in self._headers}
        keys = {}
        for path in own:
            name = (self.series_name(path) or "").casefold()
            keys[path] = name if name in wanted else case_key(path)
        return keys

    def grid_of(self, pair: Sequence[Path]) -> OnGrid:
        """Return the grid of two DICOM masks' image or, if it isn't here, one that spans two SEG files."""
        for path in pair:
            if path in self._series:
                scan = self._series[path]
                return scan.grid if isinstance(scan, Series) else scan.read()
        with reading(pair[0]):
            if any(self._headers[path].modality != "SEG" for path in pair):
                raise InputError("an RTSTRUCT has no voxels of its own. Put its series into the references' folder.")
            return common_grid([read_file(path, pixels=False) for path in pair])
