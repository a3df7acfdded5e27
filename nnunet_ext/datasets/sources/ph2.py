"""PH2: dermoscopic photographs, used only to test a model trained on ISIC 2017."""

from pathlib import Path

from nnunet_ext.datasets.description import Case, Dataset
from nnunet_ext.datasets.sources import BINARY, SplitName
from nnunet_ext.imaging.finding import find_pairs
from nnunet_ext.imaging.formats import PICTURE


def describe(source: Path, split: SplitName) -> Dataset:
    example = "IMD002/IMD002_Dermoscopic_Image/IMD002.bmp"
    pairs, problems = find_pairs(
        source,
        image=rf"(imd\d+){PICTURE}",
        mask=rf"(imd\d+)_lesion{PICTURE}",
        example=example,
        endings=(".bmp", ".bmp"),
    )
    return Dataset(
        name="PH2",
        source=source,
        cases=[Case(name.upper(), *files, group=name.upper(), role="test") for name, files in pairs.items()],
        labels=BINARY,
        citation="Mendonça et al., PH2: a dermoscopic image database for research and benchmarking, EMBC 2013.",
        terms="Those that you accepted for the download.",
        notes=["PH2 is for testing only: it has no folds, and can't be trained on."],
        complete=200,
        problems=problems,
    )
