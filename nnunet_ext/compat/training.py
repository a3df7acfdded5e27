"""Patches for nnU-Net's trainer, which offers no hook for these steps."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from nnunetv2.evaluation import evaluate_predictions
from nnunetv2.inference.export_prediction import export_prediction_from_logits
from nnunetv2.training.nnUNetTrainer import nnUNetTrainer as STOCK_MODULE
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn

from nnunet_ext._utils.storage import write_json
from nnunet_ext.compat.pools import in_threads


def timms_sync_batchnorm() -> AbstractContextManager[Any]:
    """For `initialize` under DDP, where torch's conversion would drop the activation inside timm's BatchNormAct2d."""
    return patch.object(nn.SyncBatchNorm, "convert_sync_batchnorm", convert_sync_batchnorm)


def atomic_json() -> AbstractContextManager[Any]:
    """For `on_train_start`, which rewrites in place the plans that the finished folds need."""
    return patch.object(STOCK_MODULE, "save_json", lambda content, file, **_: write_json(Path(file), content))


def without_progress_plot(logger: Any) -> AbstractContextManager[Any]:
    """For `on_epoch_end`, whose plot of 30 by 54 inches can take longer than a short epoch."""
    return patch.object(logger, "plot_progress_png")


@contextmanager
def quick_validation(predictor: type, threads: int, observe: Callable[[str, Tensor], None]) -> Iterator[None]:
    """For `perform_actual_validation`: use this predictor, export and score in threads, and show each case's logits.

    `observe` gets the case's name and its logits, in one of the threads.
    """

    def export(logits: Tensor, *arguments: Any) -> None:
        *_, path_without_ending, _save_probabilities = arguments
        observe(Path(path_without_ending).name, logits)
        export_prediction_from_logits(logits, *arguments, num_threads_torch=1)

    with (
        patch.multiple(
            STOCK_MODULE,
            nnUNetPredictor=predictor,
            default_num_processes=threads,
            export_prediction_from_logits=export,
        ),
        in_threads(STOCK_MODULE.__name__, evaluate_predictions.__name__),
    ):
        yield


def validating_only(trainer: Any, cases: list[str]) -> AbstractContextManager[Any]:
    """For `perform_actual_validation`, which takes every validation case of the fold."""
    return patch.object(trainer, "do_split", lambda: ([], cases))


class PublicHooks(STOCK_MODULE.nnUNetTrainer):
    """nnU-Net's trainer, with public names for the private methods that ours replace or call."""

    def make_loss(self) -> nn.Module:
        return super()._build_loss()

    def target_scales(self) -> list[list[float]] | None:
        """The sizes of the targets, as shares of the patch, or None for one target that isn't in a list."""
        return super()._get_deep_supervision_scales()

    def compiles(self) -> bool:
        """Whether the network is compiled as a whole."""
        return super()._do_i_compile()

    def _do_i_compile(self) -> bool:
        return self.compiles()

    def _build_loss(self) -> nn.Module:
        return self.make_loss()

    def _get_deep_supervision_scales(self) -> list[list[float]] | None:
        return self.target_scales()
