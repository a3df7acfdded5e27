"""ISIC 2017: dermoscopic photographs. The download has no patient ids, so each picture is its own group."""

import re
from pathlib import Path

from nnunet_ext.datasets.description import Case, Dataset, Role
from nnunet_ext.datasets.sources import BINARY, SplitName
from nnunet_ext.imaging.finding import find_pairs
from nnunet_ext.imaging.formats import PICTURE

_NAME = r"(isic_\d+)"
_EXAMPLE = "ISIC-2017_Training_Data/ISIC_0000000.jpg"


def describe(source: Path, split: SplitName) -> Dataset:
    pairs, problems = find_pairs(
        source, image=_NAME + PICTURE, mask=f"{_NAME}_segmentation{PICTURE}", example=_EXAMPLE, endings=(".jpg", ".png")
    )
    roles: dict[str, Role] = {
        "training": "train",
        "validation": "validation" if split == "paper" else "train",
        "test": "test",
    }
    cases = []
    for name, (image, mask) in pairs.items():
        if parts := re.findall(r"isic.2017.(training|validation|test)", str(image.absolute().parent).lower()):
            cases.append(Case(name.upper(), image, mask, group=name.upper(), role=roles[parts[-1]]))
        else:
            problems.append(f"{image}: its folder doesn't tell which official set it is in, as {_EXAMPLE} does.")
    if split == "paper" and cases and len({case.role for case in cases}) < len(roles):
        problems.append(f"{source}: the paper's split needs all of the training, validation and test sets.")
    return Dataset(
        name="ISIC2017",
        source=source,
        cases=cases,
        labels=BINARY,
        citation="Codella et al., ISBI 2018.",
        terms="CC0.",
        paper="isic2017" if split == "paper" else None,
        complete=2750,
        problems=problems,
        masks_drawn_on="stored",  # the usual loaders of this data set ignore EXIF tags
    )
