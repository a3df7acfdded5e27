"""What a converter says about a data set. The writer does the rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from nnunet_ext.imaging.exif import DrawnOn
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.masks import Mask
from nnunet_ext.imaging.named_masks import MaskSource
from nnunet_ext.imaging.structures import Selection
from nnunet_ext.workspace.splits import FOLDS

Role = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class Case:
    name: str
    image: Path
    mask: Path
    group: str
    """The patient or video. No split divides a group."""
    stratum: str = ""
    """What the folds balance, such as the diagnosis."""
    role: Role = "train"
    """Validation cases become fold 0. Test cases go to `imagesTs` and `labelsTs`."""
    fold: int | None = None
    """The user's number for the fold that validates on this case."""
    further_channels: tuple[Path, ...] = ()
    """The images after the first, where each channel is a file."""
    frame: int | None = None
    """If the case is one frame of 4D files."""
    structure_files: Mapping[str, Path] | None = None
    """In place of `mask`, a file for each structure, by its name."""
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)
    """What else is known of the case, such as its diagnosis, for `compare --by`."""
    subject_id: str | None = None
    """The group that the case table states. Unlike `group`, it is kept when duplicate images merge two groups."""
    private_subject_ids: tuple[str, ...] = field(default=(), repr=False)
    """Identifiers, such as the patient's name, of which only a keyed digest is stored."""

    @property
    def mask_source(self) -> MaskSource:
        return self.mask if self.structure_files is None else self.structure_files


@dataclass(frozen=True)
class Dataset:
    name: str
    source: Path | None
    """File names are stored relative to this folder. None stores none: DICOM folders are often named after patients."""
    cases: Sequence[Case]
    labels: Mapping[str, Sequence[int]] | None
    """Each class's codes in the masks (see `masks`), in the order of the new label values. None: find them."""
    modality: str = "image"
    """nnU-Net normalises `CT` over the data set, and anything else per image."""
    folds: int = FOLDS
    description: str = ""
    """Shown at the top of reports."""
    citation: str = ""
    terms: str = ""
    paper: str | None = None
    """The protocol of `configure --paper` that goes with this split."""
    complete: int | None = None
    """How many cases the whole download gives."""
    notes: Sequence[str] = ()
    problems: Sequence[str] = ()
    """Found while looking for the cases. They are reported together with those found inside the files."""
    read: Callable[[Case], tuple[Image, Mask]] | None = None
    """For cases that aren't one image file and one mask file."""
    read_mask: Callable[[Case, Image], Mask] | None = None
    """For cases of which only the mask needs a reader of its own."""
    structures: Selection | None = None
    """If the masks name their structures: those that make up each class."""
    further_modalities: Sequence[str] = ()
    """Those of the cases' `further_channels`."""
    masks_drawn_on: DrawnOn | None = None
    """For photographs that have an EXIF tag which their masks lack."""

    @property
    def published(self) -> bool:
        return self.complete is not None

    @property
    def first_fold(self) -> int | str:
        """The fold to train first. A paper without a validation set trains on all cases that it doesn't test on."""
        return "all" if self.paper and all(case.role != "validation" for case in self.cases) else 0
