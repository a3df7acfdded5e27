"""The settings of a network that starts from a timm encoder."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, field_validator

from nnunet_ext.registry.record import Section

if TYPE_CHECKING:
    from pathlib import Path

    from torch import nn

_KEYWORDS = ("imagenet", "none")


class EncoderSection(Section):
    """A subclass gives `encoder` its default, and implements `build_encoder`."""

    WEIGHTS_SETTING: ClassVar[str]
    """The full name of `encoder_weights`, for messages."""
    SHAPING: ClassVar[frozenset[str]]
    """The settings that decide whether the encoder can be built and filled."""

    encoder: str = ""
    encoder_weights: str = Field(
        default="imagenet", min_length=1, description="What a new training starts from: `imagenet`, `none` or a file."
    )

    def build_encoder(self) -> "nn.Module":
        """The timm model as the network holds it. Raises `InputError` if the network can't use it."""
        raise NotImplementedError

    def load_into(self, encoder: "nn.Module") -> "Path | None":
        """Fill the timm model as `encoder_weights` says, and return the file that was read, if any."""
        from nnunet_ext import encoder_weights

        if self.encoder_weights == "none":
            return None
        return encoder_weights.load(encoder, self.encoder, self.encoder_weights, self.WEIGHTS_SETTING)

    @property
    def pretraining(self) -> str | None:
        """For the reports."""
        return {"imagenet": "ImageNet encoder", "none": None}.get(self.encoder_weights, "encoder from a file")

    @field_validator("encoder_weights")
    @classmethod
    def _keyword_in_any_case(cls, value: str) -> str:
        return value.lower() if value.lower() in _KEYWORDS else value

    def check(self, changed: set[str]) -> Mapping[str, Any]:
        """Refuse an encoder that won't build or a file that won't fit it, and make the file's path absolute."""
        if changed.isdisjoint(self.SHAPING):
            return {}
        encoder = self.build_encoder()
        path = None if self.encoder_weights in _KEYWORDS else self.load_into(encoder)
        # Not resolve(): a link in the Hugging Face cache points to a file without the extension that tells its format.
        return {"encoder_weights": str(path.absolute())} if path else {}

    def encoder_to_download(self) -> str | None:
        return self.encoder if self.encoder_weights == "imagenet" else None

    def for_prediction(self) -> Mapping[str, Any]:
        return {"encoder_weights": "none"}
