"""Synapse (BTCV): abdominal CT, in the eight-organ protocol."""

from pathlib import Path

from nnunet_ext.datasets.description import Case, Dataset
from nnunet_ext.datasets.sources import SplitName
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.finding import find_pairs
from nnunet_ext.imaging.formats import NIFTI
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.masks import Mask, read_mask

_NUMBER = r"(00(?:[0-3]\d|40))"  # the unlabelled test scans are 61 to 80
_PAPER_TEST = (1, 2, 3, 4, 8, 22, 25, 29, 32, 35, 36, 38)
_ESOPHAGUS = 5
_LEFT_OUT = [0, _ESOPHAGUS, 9, 10, 12, 13]  # the esophagus, the veins and the adrenal glands
LABELS = {
    "spleen": [1],
    "right kidney": [2],
    "left kidney": [3],
    "gallbladder": [4],
    "pancreas": [11],
    "liver": [6],
    "stomach": [7],
    "aorta": [8],
}
CITATION = "Landman et al., MICCAI Multi-Atlas Labeling Beyond the Cranial Vault: Workshop and Challenge, 2015."


def describe(source: Path, split: SplitName) -> Dataset:
    example = "RawData/Training/img/img0001.nii.gz"
    pairs, problems = find_pairs(source, image=f"img{_NUMBER}{NIFTI}", mask=f"label{_NUMBER}{NIFTI}", example=example)
    held_out = _PAPER_TEST if split == "paper" else ()
    return Dataset(
        name="Synapse",
        source=source,
        cases=[
            Case(f"img{number}", *files, group=f"img{number}", role="test" if int(number) in held_out else "train")
            for number, files in pairs.items()
        ],
        labels={"background": _LEFT_OUT, **LABELS},
        modality="CT",
        citation=CITATION,
        terms="Those that you accepted for the download (Synapse project syn3193805).",
        paper="synapse" if split == "paper" else None,
        complete=30,
        problems=problems,
        read_mask=_read_thirteen_organs,
    )


def _read_thirteen_organs(case: Case, _: Image) -> Mask:
    """Refuse a mask that was already cut to eight organs. Its 5 is the pancreas or the liver, and not the esophagus."""
    mask = read_mask(case.mask)
    if mask.codes.max() <= len(LABELS) and (mask.codes == _ESOPHAGUS).any():
        raise InputError(
            f"{case.mask}: has no label above 8, so it was already cut to eight organs. Such copies number them "
            "in several ways. Convert the original labels, or use `convert folder` and name the organs with --labels."
        )
    return mask
