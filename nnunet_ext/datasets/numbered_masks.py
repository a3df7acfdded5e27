"""Several masks for one image, told apart by a number: `x_mask.png` and `x_mask_1.png`, as in BUSI.

They may be lesions of one class, different classes, or the work of different raters. So each file is a structure that
is named by its suffix, and `--labels` must say how those make up the classes.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnunet_ext._utils.problems import some_of
from nnunet_ext.datasets.description import Case
from nnunet_ext.errors import option
from nnunet_ext.imaging.classes import GivenLabels, class_words
from nnunet_ext.imaging.finding import Matching, case_key, split_numbered_mask
from nnunet_ext.imaging.formats import stem
from nnunet_ext.imaging.structures import Structure, matching

_DEFAULT_SUFFIX = "mask"
"""The structure name of a mask that has exactly its image's name."""


def attach_numbered_masks(cases: Sequence[Case], matches: Matching, *, is_one_directory: bool) -> list[Case]:
    """Return the cases with the numbered masks that `matches` has left unpaired, and remove those from `matches`.

    Args:
        cases: Those whose image has a mask without a number.
        matches: The result of pairing images and masks by name.
        is_one_directory: Whether masks share the images' directory. Numbered masks were then taken for images.
    """
    unpaired_masks = matches.without_mask if is_one_directory else matches.lone_masks
    files_by_key: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in unpaired_masks:
        if (parts := split_numbered_mask(path)) and path.is_file():
            files_by_key[parts[0]][parts[1]] = path

    all_cases = list(cases)
    for image in matches.without_mask:
        if files := files_by_key.get(case_key(image)):
            all_cases.append(Case(stem(image.name), image, min(files.values()), group=stem(image.name)))
    if not any(case.name.casefold() in files_by_key for case in all_cases):
        return all_cases

    result, paired_files = [], set()
    for case in all_cases:
        key = case.name.casefold()
        files = {case_key(case.mask)[len(key) + 1 :] or _DEFAULT_SUFFIX: case.mask, **files_by_key[key]}
        result.append(replace(case, structure_files=files))
        paired_files |= {case.image, *files.values()}
    matches.without_mask = [path for path in matches.without_mask if path not in paired_files]
    matches.lone_masks = [path for path in matches.lone_masks if path not in paired_files]
    return result


def list_selection_errors(cases: Sequence[Case], labels: GivenLabels | None) -> list[str]:
    """Return an error for each case with numbered masks, unless `labels` selects masks by their suffixes."""
    suffixes = {suffix for case in cases for suffix in case.structure_files or {}}
    structures = [Structure(suffix, lambda: np.empty(0)) for suffix in suffixes]
    if any(matching(word, structures) for words in class_words(labels or {}).values() for word in words):
        return []
    merge_example = option("--labels 'lesion=*'", 'labels={"lesion": "*"}')
    errors = []
    for case in cases:
        files = case.structure_files or {}
        if any(map(split_numbered_mask, files.values())):
            first_suffix = next(iter(files))
            select_example = option(f"--labels lesion={first_suffix}", f'labels={{"lesion": "{first_suffix}"}}')
            errors.append(
                f"{case.image}: has several or numbered masks ({some_of([path.name for path in files.values()])}). "
                f"Merge them into one class with {merge_example}, or select each class's file by its suffix, as in "
                f"{select_example}."
            )
    return errors
