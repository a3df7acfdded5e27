"""The base of every trainer here, and of yours: see docs/adding-a-network.md."""

import inspect
import math
import secrets
import sys
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import Tensor, nn

from nnunet_ext import registry
from nnunet_ext._utils.distributed import get_global_rank, get_local_world_size, get_world_size
from nnunet_ext._utils.environment import with_variables
from nnunet_ext._utils.machine import cores, keep_freed_memory
from nnunet_ext.compat.torch_internals import keep_batchnorm_contiguous, without_compilation
from nnunet_ext.compat.training import PublicHooks, timms_sync_batchnorm
from nnunet_ext.errors import InputError, report_without_traceback
from nnunet_ext.settings import Settings, as_text
from nnunet_ext.trainers.augmentation import paper_transforms
from nnunet_ext.trainers.batches import Batches, batches, seed_of, worker_count
from nnunet_ext.trainers.compilation import compile_parts_without_batchnorm, has_batchnorm
from nnunet_ext.trainers.guarded import GuardedTrainer
from nnunet_ext.trainers.optimization import Schedule, has_custom_optimizer, shared_optimizer
from nnunet_ext.trainers.precision import refusing_nan, running_in
from nnunet_ext.trainers.progress import ShowingProgress
from nnunet_ext.trainers.recomputation import enable_recomputation
from nnunet_ext.trainers.start import Start
from nnunet_ext.trainers.validation import final_validation
from nnunet_ext.workspace.labels import Labels
from nnunet_ext.workspace.record import record_start

_WEIGHTS, _NOISE, _TRAINING, _VALIDATION = range(4)  # streams of random numbers
_MOST_ROTATION_WITH_SIDES = math.radians(30)


class nnUNetTrainerExtBase(ShowingProgress, GuardedTrainer):
    """Stock nnU-Net training for a 2D network of your own, obeying the shared settings.

    A subclass has a registered `Network`, or else implements `build_network`. It may also set the class attributes,
    and replace `build_loss`, `build_optimizer`, `load_initial_weights` and `check_configuration`.
    """

    recipe: ClassVar[Mapping[str, Any]] = {}
    """Defaults that replace nnU-Net's, by setting, such as `{"epochs": 300}`."""
    deep_supervision: ClassVar[bool] = False
    """In training the network returns a list of full-size maps, while `network.decoder.deep_supervision` is true."""
    fit_to_memory: ClassVar[bool] = False
    """Fit a step to the device: by recomputation, or else by a smaller batch and patch. The network takes any size."""
    compile_loss: ClassVar[bool] = False
    """Compile the loss too, where nnU-Net compiles the network for one GPU."""

    @classmethod
    def build_network(
        cls, settings: Settings, input_channels: int, num_classes: int, deep_supervision: bool
    ) -> nn.Module:
        """Build the network. Prediction calls this too, so it must not download or read any weights."""
        network = registry.network_of_class(cls)
        if network is None or network.build is None:
            raise NotImplementedError(f"{cls.__name__} must be registered, or implement build_network.")
        return network.build(settings.section(network.section), input_channels, num_classes, deep_supervision)

    def build_loss(self) -> nn.Module:
        """Build a loss of the network's output and one full-size target. By default, nnU-Net's."""
        if self.deep_supervision:
            raise NotImplementedError(f"{type(self).__name__} uses deep supervision, so it must implement build_loss.")
        return PublicHooks.make_loss(self)

    def build_optimizer(self) -> torch.optim.Optimizer:
        """Build the optimiser of `self.network`, at its initial learning rate. By default, nnU-Net's.

        It is used unless the setting `optimizer` names another.
        """
        return nnUNetTrainer.configure_optimizers(self)[0]

    def load_initial_weights(self, network: Any) -> str | None:
        """Load pretrained parts, and return a few words on them for the reports.

        Called only when a training starts with no checkpoint and no `-pretrained_weights`.
        """
        return None

    @classmethod
    def check_configuration(cls, configuration: Mapping[str, Any], settings: Settings) -> None:
        """Raise `InputError` if this trainer can't run the configuration. Called before anything is written."""

    # What follows connects the methods above to nnU-Net's.

    def __init__(
        self,
        plans: dict[str, Any],
        configuration: str,
        fold: int | str,
        dataset_json: dict[str, Any],
        device: torch.device = torch.device("cuda"),  # noqa: B008  (nnU-Net's own signature)
    ) -> None:
        report_without_traceback()
        self._validate_overrides()
        self._start = Start(self, plans, configuration, fold, dataset_json, device)
        self.settings = self._start.settings
        with self._start.guarding_wandb():
            super().__init__(self._start.plans, configuration, fold, self._start.dataset_json, device)

        for note in self._start.notes:
            self.print_to_log_file(note)
        if self.settings.foreground_share is not None:
            self.oversample_foreground_percent = self.settings.foreground_share
        elif self.settings.size:
            self.oversample_foreground_percent = 0  # every slice is as likely, as in both papers
        self.num_epochs = self.settings.epochs
        self.num_iterations_per_epoch = self.settings.iterations_per_epoch
        self.num_val_iterations_per_epoch = self.settings.validation_iterations
        self.enable_deep_supervision = self.deep_supervision
        if self.settings.precision != "auto":
            self.grad_scaler = None  # only float16 needs one
        self._weights_loaded = False
        seed = secrets.randbits(32) if self.settings.seed is None else self.settings.seed
        self._stream = seed, 0 if fold == "all" else int(fold) + 1, get_global_rank()

    @classmethod
    def _validate_overrides(cls) -> None:
        """Reject a subclass's member that would have no effect."""
        if cls._overrides_build_network() and cls.__name__ == getattr(registry.network_of_class(cls), "trainer", None):
            raise InputError(
                f"{cls.__name__} is registered and also overrides build_network, so training and prediction would "
                "build different networks. Remove build_network, and register its body as the Network's `build`."
            )

    @classmethod
    def _overrides_build_network(cls) -> bool:
        return inspect.getattr_static(cls, "build_network") is not vars(nnUNetTrainerExtBase)["build_network"]

    @classmethod
    def build_network_architecture(
        cls,
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> nn.Module:
        report_without_traceback()
        settings = Settings.of(configuration_manager.configuration)
        network = cls.build_network(settings, num_input_channels, num_output_channels, enable_deep_supervision)
        return refusing_nan(network)

    @property
    def bare_network(self) -> Any:
        """The network without the wrappers of DDP and `torch.compile`."""
        network = self.network.module if self.is_ddp else self.network
        return without_compilation(network)

    def initialize(self) -> None:
        if self.device.type == "cpu":
            torch.set_num_threads(min(torch.get_num_threads(), cores()))  # nnU-Net takes the whole machine's number
            keep_freed_memory()
        self._seed(_WEIGHTS)
        with timms_sync_batchnorm():
            super().initialize()
        if self._start.recompute:
            enable_recomputation(self.bare_network)
        if self._batchnorm_runs_uncompiled() and super().compiles():
            compile_parts_without_batchnorm(self.bare_network)
        if self.device.type == "mps":
            keep_batchnorm_contiguous(self.bare_network)

        # Checkpoints and -pretrained_weights both arrive through load_state_dict; nnU-Net keeps no record of either.
        def note_loading(*_: Any) -> None:
            self._weights_loaded = True

        self.bare_network.register_load_state_dict_post_hook(note_loading)

    def compiles(self) -> bool:
        return not self._batchnorm_runs_uncompiled() and super().compiles()

    def _batchnorm_runs_uncompiled(self) -> bool:
        """Under DDP it becomes a SyncBatchNorm, at which the graph breaks."""
        return self.is_ddp and has_batchnorm(self.network)

    def _seed(self, *stream: int) -> None:
        if self.settings.seed is not None:
            torch.manual_seed(seed_of(*self._stream, *stream))

    @property
    def _steps_done(self) -> int:
        return self.current_epoch * self.settings.iterations_per_epoch + len(self._losses)

    def configure_optimizers(self) -> tuple[torch.optim.Optimizer, Schedule]:
        if self.settings.optimizer == "own":
            optimizer = self.build_optimizer()
        else:
            optimizer = shared_optimizer(self.network, self.settings)
            if has_custom_optimizer(self):
                self.print_to_log_file(f"optimizer={self.settings.optimizer} replaces the trainer's build_optimizer.")
        self.initial_lr = optimizer.defaults["lr"]
        self.weight_decay = optimizer.defaults.get("weight_decay", 0)
        return optimizer, Schedule(optimizer, self.settings)

    def make_loss(self) -> nn.Module:
        loss = self.build_loss()
        if self.compile_loss and super().compiles() and not self.is_ddp:
            loss.compile()
        return self._wrap_deep_supervision(loss) if self.deep_supervision else loss

    def _wrap_deep_supervision(self, loss: nn.Module) -> nn.Module:
        """Adapt the result of `build_loss` to the lists of maps and targets that nnU-Net passes."""
        return _OneTarget(loss)

    def target_scales(self) -> list[list[float]] | None:
        # With None and deep supervision, nnU-Net's validation would take the batch's first sample for the target.
        return [[1, 1]] if self.deep_supervision else None

    def set_deep_supervision_enabled(self, enabled: bool) -> None:
        if self.deep_supervision:
            super().set_deep_supervision_enabled(enabled)

    def configure_rotation_dummyDA_mirroring_and_inital_patch_size(self) -> tuple[Any, bool, Any, Any]:
        rotation, dummy_2d, initial_patch, axes = super().configure_rotation_dummyDA_mirroring_and_inital_patch_size()
        if not self.settings.mirroring:  # nnU-Net's half turns swap the sides too
            axes, rotation = None, tuple(np.clip(rotation, -_MOST_ROTATION_WITH_SIDES, _MOST_ROTATION_WITH_SIDES))
        if not self.settings.test_time_mirroring:
            self.inference_allowed_mirroring_axes = None
        if self.settings.augmentation != "nnunet" or self.settings.size:
            # The larger first crop is room for nnU-Net's rotation and zoom. Around a whole image it holds only zeros.
            initial_patch = self.configuration_manager.patch_size
        return rotation, dummy_2d, initial_patch, axes

    def get_training_transforms(
        self, patch_size: Any, rotation: Any, scales: Any, mirror_axes: Any, dummy_2d: bool, **options: Any
    ) -> Any:
        if self.settings.augmentation == "nnunet":
            return super().get_training_transforms(patch_size, rotation, scales, mirror_axes, dummy_2d, **options)
        del options["use_mask_for_norm"]
        augmenting = paper_transforms(self.settings.augmentation, patch_size, mirroring=bool(self.settings.mirroring))
        return ComposeTransforms([*augmenting, self.get_validation_transforms(scales, **options)])

    def get_dataloaders(self) -> tuple[Batches, Batches]:
        with with_variables({"nnUNet_n_proc_DA": "0"}):  # for nnU-Net's bare loaders
            training, validation = super().get_dataloaders()
        workers = worker_count(get_local_world_size())
        pin, each = self.device.type == "cuda", self.num_val_iterations_per_epoch
        steps = range(self._steps_done, sys.maxsize), range(self.current_epoch * each, sys.maxsize)
        return (
            batches(training, (*self._stream, _TRAINING), steps[0], workers=workers, pin_memory=pin),
            batches(validation, (*self._stream, _VALIDATION), steps[1], workers=workers // 2, pin_memory=pin),
        )

    def run_training(self) -> None:
        try:
            super().run_training()
        finally:
            if self.device.type == "cpu":
                keep_freed_memory()
            for loader in filter(None, (self.dataloader_train, self.dataloader_val)):
                loader.close()

    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        labels = Labels.of(self.dataset_json)
        with (
            self.holding_the_fold(),
            torch.compiler.set_stance("force_eager"),  # compiled parts would be compiled again for other shapes
            final_validation(self._start.run, self.fold, labels, rank=get_global_rank(), ranks=get_world_size()),
        ):
            super().perform_actual_validation(save_probabilities)

    def on_train_start(self) -> None:
        if not self.was_initialized:
            self.initialize()
        if self.device.type == "cpu":
            keep_freed_memory(however_large=True)  # until `run_training` ends
        if self._weights_loaded:
            initial_weights = None if self._resumed else "-pretrained_weights"
        else:
            initial_weights = self.load_initial_weights(self.bare_network) or "none"
        values = self.settings.values()
        self.print_to_log_file("Settings:", *(f"{k}={as_text(v)}" for k, v in values.items() if v is not None))
        super().on_train_start()
        if get_global_rank() == 0:
            self._start.record_data()
            device = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
            record_start(
                self._fold, self.settings, device=device, epoch=self.current_epoch, initial_weights=initial_weights
            )

    def train_step(self, batch: dict[str, Any]) -> dict[str, Any]:
        self._seed(_NOISE, self._steps_done)  # by step, so that a resumed run draws the same
        if isinstance(self.lr_scheduler, Schedule):  # a subclass may bring a scheduler of its own
            self.lr_scheduler.prepare_step(self._steps_done)
        with running_in(self.settings.precision, self.network, self.device):
            return super().train_step(batch)

    def validation_step(self, batch: dict[str, Any]) -> dict[str, Any]:
        with running_in(self.settings.precision, self.network, self.device):
            return super().validation_step(batch)


class _OneTarget(nn.Module):
    """With deep supervision nnU-Net passes a list of targets, which here has one entry."""

    def __init__(self, loss: nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def forward(self, maps: list[Tensor], targets: list[Tensor]) -> Tensor:
        if isinstance(maps, Tensor):  # nnU-Net's validation would take its first sample for the first map
            raise InputError("The trainer has deep_supervision=True, but its network returns one tensor, not a list.")
        return self.loss(maps, targets[0])
