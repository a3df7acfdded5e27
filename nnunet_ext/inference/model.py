"""A trained model in memory, and its loading from `nnUNet_results`."""

import inspect
import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
from nnunetv2.utilities.label_handling.label_handling import determine_num_input_channels
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import nn

from nnunet_ext import registry
from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.finding import group_channels
from nnunet_ext.imaging.orientation import Layout
from nnunet_ext.settings import Settings
from nnunet_ext.trust.calibration import Calibration, calibration_of
from nnunet_ext.trust.familiarity import Familiar, familiar_to
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.fold import FINAL
from nnunet_ext.workspace.folders import DEFAULT_PLANS
from nnunet_ext.workspace.labels import FILES_PER_CASE, channel_names
from nnunet_ext.workspace.runs import Run, find_runs, reads_as_we_do
from nnunet_ext.workspace.splits import FOLDS, FoldName, parse_fold

_COLOUR_CHANNELS = (["red", "green", "blue"], ["r", "g", "b"], ["rgb_to_0_1"] * 3)


@dataclass(frozen=True)
class Model:
    """Trained networks, with all that is needed to turn an image into a mask."""

    trainer: str
    plans: PlansManager
    configuration_name: str
    dataset_json: dict[str, Any]
    networks: Sequence[nn.Module]
    """One for each fold. Their logits are averaged."""
    mirror_axes: tuple[int, ...] | None
    keep_largest: Sequence[list[int]] = ()
    """Post-processing: for each of these sets of labels in turn, only the largest component stays."""
    layout: Layout | None = None
    """The storage order of the volumes that it trained on, if they had one and it is known."""
    files_per_case: int | None = None
    """How many files a training image had, if known. Three channels may be one colour picture, or three files."""
    familiar: Familiar | None = None
    """What its training images look like, if that is known."""
    calibration: Calibration | None = None
    """From confidence to Dice, if a cross-validation has shown it."""

    @cached_property
    def configuration(self) -> ConfigurationManager:
        return self.plans.get_configuration(self.configuration_name)

    @cached_property
    def labels(self) -> Any:
        return self.plans.get_label_manager(self.dataset_json)

    @property
    def channels(self) -> int:
        """Of an image."""
        return len(self.configuration.normalization_schemes)

    @property
    def reads_as_we_do(self) -> bool:
        """Whether the model's reader gives the arrays that `imaging` gives, so that it can take any of our formats."""
        return reads_as_we_do(self.plans.plans["image_reader_writer"])

    @property
    def takes_pictures(self) -> bool:
        return self.plans.plans["image_reader_writer"] == "NaturalImage2DIO"

    @property
    def takes_colour(self) -> bool:
        """Its three channels are one picture's, and not, say, three stains."""
        names = channel_names(self.dataset_json).values()
        return self.takes_pictures and [name.casefold() for name in names] in _COLOUR_CHANNELS

    def postprocess(self, labels: np.ndarray) -> np.ndarray:
        """A predicted mask after the steps of `keep_largest`."""
        return keep_largest_components(labels, self.keep_largest)


def keep_largest_components(labels: np.ndarray, steps: Sequence[list[int]]) -> np.ndarray:
    """nnU-Net's post-processing: of each set of label values in turn, only the largest component stays."""
    for values in steps:
        from nnunetv2.postprocessing import remove_connected_components as components

        labels = components.remove_all_but_largest_component_from_segmentation(labels, values)
    return labels


def build_network(
    trainer: str, plans: PlansManager, configuration_name: str, dataset_json: dict[str, Any]
) -> tuple[nn.Module, tuple[int, ...]]:
    """The trainer's network for prediction, with random weights, and the shape of one input.

    A registered network is built from its record, which spares importing the training stack.
    """
    configuration = plans.get_configuration(configuration_name)
    channels = determine_num_input_channels(plans, configuration, dataset_json)
    classes = plans.get_label_manager(dataset_json).num_segmentation_heads
    record = registry.find_network(trainer)
    if record is None:
        build = registry.find_trainer(trainer).build_network_architecture
        if "plans_manager" not in inspect.signature(build).parameters:
            raise InputError(f"{trainer} builds its network in a way that is deprecated. Use nnUNetv2_predict.")
        network = build(plans, configuration, channels, classes, enable_deep_supervision=False)
    elif record.build is None:
        network = _planned_unet(configuration, channels, classes)
    else:
        own_settings = Settings.of(configuration.configuration).section(record.section)
        network = record.build(own_settings, channels, classes, False)
    return network.eval(), (channels, *configuration.patch_size)


def _planned_unet(configuration: ConfigurationManager, channels: int, classes: int) -> nn.Module:
    return get_network_from_plans(
        configuration.network_arch_class_name,
        configuration.network_arch_init_kwargs,
        configuration.network_arch_init_kwargs_req_import,
        channels,
        classes,
        deep_supervision=False,
    )


def load_trained(
    dataset: int | str,
    trainer: str,
    configuration: str,
    *,
    plans: str = DEFAULT_PLANS,
    folds: Sequence[FoldName] = (),
    checkpoint: str = FINAL,
) -> Model:
    """Load a model from `nnUNet_results`, for a `Predictor`.

    As in nnU-Net, the checkpoints are unpickled, so they must come from someone you trust.

    Args:
        dataset: The id or name of the data set that the model trained on.
        trainer: Ours, nnU-Net's or your own.
        configuration: The configuration that it trained.
        plans: nnU-Net's plans identifier.
        folds: The folds to average. By default every fold of the run's split, or else 0 to 4 as in nnU-Net.
        checkpoint: The name of each fold's checkpoint.

    Example:
        >>> model = nnunet_ext.load_trained(27, "nnUNetTrainerEDLDNet", "equal", folds=[0])
        >>> len(model.networks)
        1
    """
    run = Run(StoredDataset.find(dataset).name, trainer, plans, configuration)
    chosen = [parse_fold(fold) for fold in folds] or range(len(run.splits()) or FOLDS)
    return load_run(run, chosen, checkpoint)


def load_run(run: Run, folds: Sequence[FoldName], checkpoint: str = FINAL) -> Model:
    if not run.started:
        names = option("-tr {0.trainer} -c {0.configuration}", "{0.trainer} on {0.configuration}")
        known = ", ".join(map(names.format, find_runs(run.dataset)))
        raise InputError(f"{run.folder} holds no trained model. This data set has: {known or 'none'}.")
    paths = [run.fold(fold).folder / checkpoint for fold in folds]
    if not paths or not all(path.is_file() for path in paths):
        finished = " ".join(map(str, run.trained_folds())) or "none"
        missing = next((path for path in paths if not path.is_file()), run.fold(0).folder / checkpoint)
        raise InputError(f"{missing} is missing. Choose folds with {option('-f', 'folds=')}. Finished: {finished}.")
    plans, dataset_json = PlansManager(run.stored_plans()), run.description()
    first, _ = build_network(run.trainer, plans, run.configuration, dataset_json)
    networks = [first, *(deepcopy(first) for _ in paths[1:])]
    for network, path in zip(networks, paths, strict=True):
        try:
            stored = torch.load(path, map_location="cpu", weights_only=False, mmap=True)  # leaves the optimiser on disk
            network.load_state_dict(stored["network_weights"])
        except Exception as error:  # a damaged file fails anywhere in zip or pickle
            raise InputError(f"{path} is damaged, or doesn't belong to its plans.json.") from error
    axes = stored.get("inference_allowed_mirroring_axes")
    return Model(
        run.trainer,
        plans,
        run.configuration,
        dataset_json,
        networks,
        tuple(axes) if axes else None,
        layout=run.layout(),
        files_per_case=_count_files_per_case(run) or dataset_json.get(FILES_PER_CASE),
        familiar=familiar_to(run),
        calibration=calibration_of(run) if checkpoint == FINAL else None,
    )


def _count_files_per_case(run: Run) -> int | None:
    """In the raw images, if they are there. Not every `dataset.json` says it, and users add channels by hand."""
    if not os.environ.get("nnUNet_raw") or not run.data.raw.images("Tr").is_dir():
        return None
    cases = group_channels(run.data.raw.images("Tr").iterdir(), run.description()["file_ending"])
    return max(map(len, cases.values()), default=None)
