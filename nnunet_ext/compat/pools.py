"""Has nnU-Net's functions work in this process. Each process that they would start first imports torch."""

import multiprocessing.dummy
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

_THREADS = SimpleNamespace(get_context=lambda _: multiprocessing.dummy)
"""Stands in for the module `multiprocessing`."""


@contextmanager
def in_threads(*modules: str) -> Iterator[None]:
    """The pools of these modules hold threads."""
    with ExitStack() as patches:
        for module in modules:
            patches.enter_context(patch(f"{module}.multiprocessing", _THREADS))
        yield


def judging_in_threads() -> AbstractContextManager[None]:
    """For `compute_metrics_on_folder` and `determine_postprocessing`."""
    return in_threads("nnunetv2.evaluation.evaluate_predictions", "nnunetv2.postprocessing.remove_connected_components")


def preparing_in_threads() -> AbstractContextManager[None]:
    """For the fingerprint and the preprocessing."""
    return in_threads(
        "nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor",
        "nnunetv2.preprocessing.preprocessors.default_preprocessor",
    )


def list_files_in_process() -> AbstractContextManager[Any]:
    """For every step that lists a raw dataset, for which nnU-Net starts 12 processes and takes quadratic time.

    Python 3.14 starts them through a fork server, so each would also import the user's main module again.
    """
    return patch("nnunetv2.utilities.utils.create_lists_from_splitted_dataset_folder", list_channel_files)


def list_channel_files(directory: str, extension: str, case_names: Sequence[str]) -> list[list[str]]:
    """Return each case's files `CASE_0000.EXT`, `CASE_0001.EXT` and so on, in the order of `case_names`."""
    pattern = re.compile(rf"(.*)_\d{{4}}{re.escape(extension)}")
    files_by_case = defaultdict(list)
    for path in sorted(Path(directory).iterdir()):
        if (match := pattern.fullmatch(path.name)) and path.is_file():
            files_by_case[match[1]].append(str(path))
    return [files_by_case[name] for name in case_names]
