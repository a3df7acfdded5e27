"""Makes a case of each labelled frame of a 4D image with a 4D mask."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from nnunet_ext._utils.parallel import for_each_case
from nnunet_ext.datasets.description import Case, Dataset
from nnunet_ext.datasets.reading import read_files
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.cine import frame_count, frame_name, labelled_frames
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.io import read_image
from nnunet_ext.imaging.masks import Mask, read_mask

_CINES_IN_MEMORY = 2
"""A cine's frames are read one after the other, so its files are unpacked about once."""


def with_frames_as_cases(dataset: Dataset) -> Dataset:
    """The data set, with the frames of its cines in their place. They keep their cine's group, role and fold."""
    cines = [case for case in dataset.cases if frame_count(case.image)]
    if not cines:
        return dataset
    cine_names = {case.name for case in cines}
    cases = [case for case in dataset.cases if case.name not in cine_names]
    problems = list(dataset.problems)
    for frames in for_each_case(_frames_of, cines, "Finding frames"):
        if isinstance(frames, str):
            problems.append(frames)
        else:
            cases += frames

    @lru_cache(_CINES_IN_MEMORY)
    def read_cine(image: Path, mask: Path) -> tuple[Image, Mask]:
        return read_image(image, cine=True), read_mask(mask, cine=True)

    def read(case: Case) -> tuple[Image, Mask]:
        if case.frame is None:
            return read_files(case, dataset)
        image, mask = read_cine(case.image, case.mask)
        return replace(image, pixels=image.pixels[case.frame]), mask.frame(case.frame)

    note = f"Each labelled frame of the {len(cines)} 4D files is a case. Frames with an empty mask are left out."
    return replace(dataset, cases=cases, problems=problems, notes=[*dataset.notes, note], read=read)


def _frames_of(case: Case) -> list[Case] | str:
    """Or the problem."""
    if frame_count(case.mask) != frame_count(case.image):
        return (
            f"{case.mask}: needs a frame for each of the {frame_count(case.image)} of its 4D image. If those are "
            "channels, or only one is labelled, save them as 3D files."
        )
    try:
        frames = labelled_frames(read_mask(case.mask, cine=True).codes)
    except InputError as error:
        return str(error)
    if not frames:
        return f"{case.mask}: has no labelled frame."
    return [replace(case, name=frame_name(case.name, frame), frame=frame) for frame in frames]
