"""SegTHOR: thoracic CT. Its official test set has no labels, and is left out."""

from pathlib import Path

from nnunet_ext.datasets.description import Case, Dataset
from nnunet_ext.datasets.sources import SEEDED, SplitName
from nnunet_ext.datasets.splits import hold_out
from nnunet_ext.imaging.finding import find_pairs
from nnunet_ext.imaging.formats import NIFTI

_FOLDER = r"patient_(0\d|[1-3]\d|40)"


def describe(source: Path, split: SplitName) -> Dataset:
    image, mask = rf"{_FOLDER}/patient_\d+{NIFTI}", f"{_FOLDER}/gt{NIFTI}"
    pairs, problems = find_pairs(source, image=image, mask=mask, example="train/Patient_01/GT.nii.gz")
    cases = [Case(f"Patient_{number}", *files, group=f"Patient_{number}") for number, files in pairs.items()]
    paper = split == "paper"
    return Dataset(
        name="SegTHOR",
        source=source,
        cases=hold_out(cases, 8 / 40, "test") if paper else cases,
        labels={"esophagus": [1], "heart": [2], "trachea": [3], "aorta": [4]},
        modality="CT",
        citation="Lambert et al., SegTHOR: Segmentation of Thoracic Organs at Risk in CT images, IPTA 2020.",
        terms="Those that you accepted for the download.",
        paper="segthor" if paper else None,
        notes=[SEEDED] if paper else [],
        complete=40,
        problems=problems,
    )
