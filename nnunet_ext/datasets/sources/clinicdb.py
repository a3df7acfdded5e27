"""CVC-ClinicDB: frames of 29 colonoscopy videos. Frames of one video look alike, so a split by frame leaks."""

from bisect import bisect_right
from pathlib import Path

from nnunet_ext.datasets.description import Case, Dataset
from nnunet_ext.datasets.sources import BINARY, SplitName
from nnunet_ext.datasets.splits import hold_out
from nnunet_ext.imaging.finding import find_pairs
from nnunet_ext.imaging.formats import PICTURE

_FIRST_FRAMES = (
    *(1, 26, 51, 68, 79, 104, 127, 152, 178, 200, 206, 228, 253, 278, 298),
    *(318, 343, 364, 384, 409, 429, 448, 467, 479, 504, 529, 547, 572, 592),
)
_FRAMES = 612
_NOTE = (
    "The paper splits 82/18 by frame and doesn't publish its ids. This is a seeded split of the same sizes that keeps "
    "videos whole, which is harder."
)


def describe(source: Path, split: SplitName) -> Dataset:
    image, mask = rf"original/0*(\d+){PICTURE}", rf"ground.?truth/0*(\d+){PICTURE}"
    pairs, problems = find_pairs(
        source, image=image, mask=mask, example="Original/1.tif and Ground Truth/1.tif", endings=(".tif", ".tif")
    )
    cases = []
    for frame, files in sorted(pairs.items(), key=lambda item: int(item[0])):
        if 1 <= int(frame) <= _FRAMES:
            cases.append(Case(frame, *files, group=f"video{bisect_right(_FIRST_FRAMES, int(frame)):02d}"))
        else:
            problems.append(f"{files[0]}: the frames are numbered 1 to {_FRAMES}, so this one's video is unknown.")
    paper = split == "paper"
    return Dataset(
        name="ClinicDB",
        source=source,
        cases=hold_out(cases, 0.18, "test") if paper else cases,
        labels={"background": BINARY["background"], "polyp": BINARY["lesion"]},
        citation="Bernal et al., Computerized Medical Imaging and Graphics 43, 2015.",
        terms="Research and education only. Hospital Clinic and Computer Vision Center, Barcelona.",
        paper="clinicdb" if paper else None,
        notes=[_NOTE] if paper else [],
        complete=_FRAMES,
        problems=problems,
    )
