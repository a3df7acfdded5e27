"""All that the rest of the package may know about a network. Nothing here loads torch."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

if TYPE_CHECKING:
    from pathlib import Path

    from torch import nn

FROM_TEXT = BeforeValidator(lambda value: re.split("[,x]", value.strip("[]()")) if isinstance(value, str) else value)
"""Lets a setting that is a tuple be typed as `64,64` or `64x64`."""


class Section(BaseModel):
    """A group of settings, each a pydantic field with a default and a description.

    A network's own section may also replace the three methods below.

    Example:
        >>> class MyNetSettings(nnunet_ext.Section):
        ...     width: int = 16
        >>> MyNetSettings(width="32").width
        32
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def check(self, changed: set[str]) -> Mapping[str, Any]:
        """Raise `InputError` if these settings can't work. Returns values to store in place of those given.

        `configure` calls this with the names of the settings that the user changed.
        """
        return {}

    def encoder_to_download(self) -> str | None:
        """The timm model whose ImageNet weights a new training needs, if any."""
        return None

    def for_prediction(self) -> Mapping[str, Any]:
        """Changes for a portable model, which holds neither paths nor parts that only training uses."""
        return {}


@dataclass(frozen=True)
class Protocol:
    """One experiment of a network's paper, as shared settings."""

    settings: Mapping[str, Any]
    differences: tuple[str, ...]
    """What no setting can change."""
    samples_per_epoch: int | None = None
    """None: one pass over the training slices."""

    def varied(self, *differences: str, **settings: Any) -> "Protocol":
        return replace(self, settings={**self.settings, **settings}, differences=(*self.differences, *differences))


@dataclass(frozen=True)
class Network:
    """The record of one network, for `register`.

    Args:
        trainer: The name of its trainer class, which models store.
        build: Turns the network's own settings (None without a `section`), the numbers of input channels and classes,
            and whether deep supervision is on, into a torch module with random weights. It must download nothing.
            None stands for the U-Net that nnU-Net has planned.
        section: What its settings start with, as `mynet` does in `mynet.width=32`.
        settings: The class of those settings.
        trainer_module: The installed module that holds the trainer. Without it, nnU-Net's own search must find that.
        citation: For the model card.
        private_settings: Names of settings that may hold a path, which the model card leaves out.
        papers: The experiments of its paper, by the name that `configure --paper` takes.

    Example:
        >>> from torch import nn
        >>> def build(settings, input_channels, num_classes, deep_supervision):
        ...     return nn.Conv2d(input_channels, num_classes, 1)
        >>> nnunet_ext.Network("nnUNetTrainerLinear", build).build(None, 1, 2, False)
        Conv2d(1, 2, kernel_size=(1, 1), stride=(1, 1))
    """

    trainer: str
    build: "Callable[[Any, int, int, bool], nn.Module] | None"
    section: str | None = None
    settings: type[Section] = Section
    trainer_module: str | None = None
    citation: str = ""
    private_settings: tuple[str, ...] = ()
    papers: Mapping[str, Protocol] = field(default_factory=dict)

    def fetch_weights(self, settings: Section | None) -> "Path | None":
        """Put what a new training under the network's own `settings` starts from in the cache, and return that file."""
        encoder = settings.encoder_to_download() if settings else None
        if encoder is None:
            return None
        from nnunet_ext import encoder_weights

        return encoder_weights.fetch(encoder, f"{self.section}.encoder_weights")
