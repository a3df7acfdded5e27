"""What a trainer settles before nnU-Net's `__init__`, which creates the results folder.

Only what is in the plans by then is stored with the model, and so reaches prediction.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import Any

import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext import registry
from nnunet_ext._utils.environment import with_variables
from nnunet_ext._utils.machine import choose_device
from nnunet_ext._utils.storage import read_json
from nnunet_ext.errors import InputError
from nnunet_ext.planning import freshness
from nnunet_ext.planning.derived import check_agreement
from nnunet_ext.planning.plans import read_configuration
from nnunet_ext.planning.sides import find_sides
from nnunet_ext.settings import PLANS_KEY, Settings, flatten, section_of
from nnunet_ext.trainers import memory
from nnunet_ext.trainers.optimization import has_custom_optimizer
from nnunet_ext.workspace.definition import check_unchanged, definition
from nnunet_ext.workspace.labels import Labels, channel_names
from nnunet_ext.workspace.provenance import Contents, check_same_data, copied_contents, raw_contents, record_contents
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import FoldName


class Start:
    """The settings, plans and data of one training. Making it raises `InputError` if that mustn't begin.

    Args:
        trainer: One of our trainers, of which only the class's members are used yet. The rest are nnU-Net's arguments.
    """

    def __init__(
        self,
        trainer: Any,
        plans: dict[str, Any],
        configuration: str,
        fold: FoldName,
        dataset_json: dict[str, Any],
        device: torch.device,
    ) -> None:
        self.plans = {"continue_training": False, **deepcopy(plans)}
        self.dataset_json = dataset_json
        self.recompute = False
        self.notes: list[str] = []
        """What the log should say of the choices."""
        self.run = Run(plans["dataset_name"], type(trainer).__name__, plans["plans_name"], configuration)
        self._fold = self.run.fold(fold)

        planned = self._configuration()
        self._splits = self.run.data.ensure_splits()
        self._splits.require(fold)
        chosen = Settings.of(planned)
        network = registry.network_of_class(type(trainer))
        defaults = {"batch_size": planned["batch_size"], **trainer.recipe}
        self.settings = chosen.resolved(defaults, network.section if network else None)
        check_agreement(planned, self.settings)
        _validate_recipe(trainer, self.settings)
        choose_device(device)

        self.run.forget_failed_start()
        has_earlier_folds = self.run.started and self.run.has_results
        earlier = definition(self.run.stored_plans(), configuration) if has_earlier_folds else None
        self._choose_sizes(trainer, memory.Machine.of(device), chosen, earlier)
        if self.settings.mirroring is not None:
            self._set_mirroring(self.settings.mirroring)
        elif earlier:
            self._set_mirroring(earlier["mirroring"])
        trainer.check_configuration(self._configuration(), self.settings)

        raw = raw_contents(self.run.data)
        self._contents = self._check_data(raw)
        if self.settings.mirroring is None:  # so there were no folds before, but one may have begun since
            self._preprocess(raw)
            self._look_for_sides()
        check_unchanged(self.run, self.plans, self.dataset_json, self._splits)
        self._preprocess(raw)

    def guarding_wandb(self) -> AbstractContextManager[None]:
        """For nnU-Net's `__init__`, which deletes the fold's W&B files unless it resumes.

        Without resuming, a fold that has results or is busy can only be validated or refused, so it gets no W&B run.
        """
        if not self.plans["continue_training"] and (self._fold.has_results or self._fold.busy()):
            return with_variables({"nnUNet_wandb_enabled": "0"})
        return nullcontext()

    def record_data(self) -> None:
        """Store with the run which folds, images and masks it trains on."""
        self._splits.write(self.run.splits_file)
        record_contents(self.run, self._contents)

    def _configuration(self) -> dict[str, Any]:
        return read_configuration(self.plans, self.run.configuration)

    def _change(self, settings: Mapping[str, Any], **keys: Any) -> None:
        """Change some settings, and some of the configuration's own keys, in the plans that the model will store."""
        self.settings = self.settings.updated(settings)
        self.plans["configurations"][self.run.configuration].update({PLANS_KEY: self.settings.block(), **keys})

    def _choose_sizes(
        self, trainer: Any, machine: memory.Machine, chosen: Settings, earlier: Mapping[str, Any] | None
    ) -> None:
        batch, patch = int(self.settings.batch_size or 0), self._configuration()["patch_size"]
        if batch < machine.gpus:
            raise InputError(f"{machine.gpus} GPUs can't share a batch of {batch}. Use fewer, or set batch_size.")
        if trainer.fit_to_memory:
            channels = len(channel_names(self.dataset_json))
            classes = PlansManager(self.plans).get_label_manager(self.dataset_json).num_segmentation_heads
            network = trainer.build_network(self.settings, channels, classes, trainer.deep_supervision)
            footprints = memory.measure(network, channels, classes)
            earlier_sizes = (earlier["plans.batch_size"], earlier["plans.patch_size"]) if earlier else None
            batch, patch, self.recompute, note = memory.choose(
                footprints, machine, (batch, patch), chosen, earlier_sizes
            )
            if note:
                self.notes.append(note)
        self._change({"batch_size": batch}, batch_size=batch, patch_size=patch)

    def _set_mirroring(self, mirroring: bool) -> None:
        """A network that mustn't see mirrored images in training mustn't see them in prediction either."""
        self._change({"mirroring": mirroring, "test_time_mirroring": mirroring and self.settings.test_time_mirroring})

    def _look_for_sides(self) -> None:
        data_folder = self.run.data.data_folder(self._configuration()["data_identifier"])
        sides = find_sides(data_folder, Labels.of(self.dataset_json))
        self._set_mirroring(sides is None)
        if sides:
            self.notes.append(f"No mirroring in training or prediction: {sides}. mirroring=true overrides this.")

    def _check_data(self, raw: Contents | None) -> Contents | None:
        """Refuse to add to a run with other data than its own, and then bring the fingerprint up to date.

        Returns the data set's contents, if they are known.
        """
        run, dataset = self.run, self.run.data
        preprocessed_from = dataset.source_file(self._configuration()["data_identifier"])
        contents = raw or Contents.read(preprocessed_from) or copied_contents(dataset)
        check_same_data(run, contents)
        if raw:
            freshness.ensure_fingerprint(dataset, raw)  # which another fold may have redone since we got the plans
            self.plans[freshness.INTENSITIES] = read_json(dataset.plans_file(run.plans))[freshness.INTENSITIES]
            self.dataset_json = dataset.planned_description()
        return contents

    def _preprocess(self, raw: Contents | None) -> None:
        if raw:
            freshness.ensure_cases(self.run.data, self.run.plans, self.run.configuration, raw)


def _validate_recipe(trainer: Any, settings: Settings) -> None:
    """Reject a default for an optimizer that the trainer's recipe doesn't select."""
    keys = [key for key in flatten(trainer.recipe) if key.rpartition(".")[2] in ("learning_rate", "weight_decay")]
    if trainer.recipe.get("optimizer", "own") != "own":
        optimizer, ignored_keys = trainer.recipe["optimizer"], [key for key in keys if section_of(key)]
    elif settings.optimizer == "own" and not has_custom_optimizer(trainer):  # a custom one may read the settings
        optimizer, ignored_keys = "own", [key for key in keys if not section_of(key)]
    else:
        return
    if ignored_keys:
        raise InputError(
            f"The recipe of {type(trainer).__name__} sets {' and '.join(ignored_keys)}, which optimizer={optimizer} "
            "ignores. learning_rate and weight_decay are for optimizer=muon or adamw, and a network's own settings "
            "are for optimizer=own."
        )
