"""Runs nnU-Net's own preparation steps. `freshness` decides when."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from nnunetv2.configuration import default_num_processes
from nnunetv2.experiment_planning import plan_and_preprocess_api as api
from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import DatasetFingerprintExtractor
from nnunetv2.utilities.crossval_split import generate_crossval_split
from nnunetv2.utilities.utils import get_filenames_of_train_images_and_targets

from nnunet_ext._utils.machine import cores
from nnunet_ext._utils.storage import read_json
from nnunet_ext.compat.planning import planning
from nnunet_ext.compat.pools import list_files_in_process, preparing_in_threads
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import stem
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.folders import DEFAULT_PLANS
from nnunet_ext.workspace.labels import channel_names
from nnunet_ext.workspace.splits import FoldName, Splits

_PLANNERS = {
    DEFAULT_PLANS: "ExperimentPlanner",
    **{f"nnUNetResEncUNet{size}Plans": f"nnUNetPlannerResEnc{size}" for size in ("M", "L", "XL")},
}
PROCESSES = min(default_num_processes, cores())
_MOST_CASES_FOR_THREADS = 250
"""Starting processes takes longer than preparing a few cases. With many, threads would wait for Python's lock."""


def require_planner(path: Path, identifier: str) -> None:
    """Refuse plans that are missing and that we can't make."""
    if not path.is_file() and identifier not in _PLANNERS:
        raise InputError(f"There are no plans {path}. Make them with `nnUNetv2_plan_experiment -pl PLANNER` first.")


def plan(dataset: StoredDataset, identifier: str) -> None:
    with planning(), list_files_in_process():
        api.plan_experiments([dataset.id], _PLANNERS[identifier])


def preprocess(dataset: StoredDataset, identifier: str, name: str) -> None:
    with _suitable_workers(dataset), list_files_in_process():
        api.preprocess_dataset(dataset.id, identifier, [name], [PROCESSES])


def _suitable_workers(dataset: StoredDataset) -> AbstractContextManager[None]:
    is_small = dataset.raw.description()["numTraining"] <= _MOST_CASES_FOR_THREADS
    return preparing_in_threads() if is_small else nullcontext()


def training_slices(dataset: StoredDataset, plans: dict[str, Any], fold: FoldName) -> int:
    """The number of 2D slices that a fold trains on."""
    with list_files_in_process():
        names = get_filenames_of_train_images_and_targets(str(dataset.raw.folder))  # in the fingerprint's order
    shapes = read_json(dataset.fingerprint_file)["shapes_after_crop"]
    slices = {stem(name): shape[plans["transpose_forward"][0]] for name, shape in zip(names, shapes, strict=True)}
    if fold == "all":
        return sum(slices.values())
    splits = dataset.splits() or Splits(generate_crossval_split(sorted(slices)))
    return sum(slices[name] for name in splits.training_cases(fold))


def extract_fingerprint(dataset: StoredDataset) -> None:
    description = dataset.raw.description()
    if not description["numTraining"]:
        raise InputError(f"{dataset.name} has only test cases, so there is nothing to train on.")
    with list_files_in_process():
        extractor = DatasetFingerprintExtractor(dataset.id, PROCESSES)
    if "ct" not in (name.casefold() for name in channel_names(description).values()):
        # Only CT's normalisation uses these samples. nnU-Net's 1e8 of each channel take 4 GB for colour pictures.
        extractor.num_foreground_voxels_for_intensitystats = max(1e6, 100 * description["numTraining"])
    with _suitable_workers(dataset):
        extractor.run(overwrite_existing=True)
