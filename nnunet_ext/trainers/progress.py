"""What a training shows while it runs."""

import time
from typing import Any

import matplotlib
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from tqdm import tqdm

from nnunet_ext._utils.distributed import get_global_rank
from nnunet_ext.compat.training import without_progress_plot

_PLOT_SECONDS = 60
_PLOT_DPI = 40  # of a figure of 30 by 54 inches


class ShowingProgress(nnUNetTrainer):
    """A bar for each epoch's steps, and nnU-Net's `progress.png` at a fraction of its cost."""

    _bar: Any = None
    _plotted_at: float | None = None

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        on_terminal_only = None if get_global_rank() == 0 else True
        self._bar = tqdm(total=self.num_iterations_per_epoch, unit="step", leave=False, disable=on_terminal_only)

    def train_step(self, batch: dict[str, Any]) -> dict[str, Any]:
        result = super().train_step(batch)
        if self._bar is not None:
            self._bar.update()
        return result

    def on_train_epoch_end(self, train_outputs: list[dict[str, Any]]) -> None:
        self._bar.close()
        super().on_train_epoch_end(train_outputs)

    def on_epoch_end(self) -> None:
        with without_progress_plot(self.logger):
            super().on_epoch_end()
        self._plotted_at = self._plotted_at or time.monotonic()
        if time.monotonic() - self._plotted_at > _PLOT_SECONDS:
            self._plot()

    def on_train_end(self) -> None:
        self._plot()  # before the final checkpoint, since nnU-Net's zip export needs both
        super().on_train_end()

    def plot_network_architecture(self) -> None:
        """Skipped: nnU-Net's plot needs hiddenlayer, which it doesn't install, and so only logs an error."""

    def _plot(self) -> None:
        if get_global_rank() == 0:
            with matplotlib.rc_context({"savefig.dpi": _PLOT_DPI}):
                self.logger.plot_progress_png(self.output_folder)
        self._plotted_at = time.monotonic()
