"""timm models as encoders with four feature maps, and the loading of their weights."""

import re
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any

import timm
import torch
from torch import Tensor, nn

from nnunet_ext.errors import InputError

STRIDES = (4, 8, 16, 32)


def create_encoder(name: str, *, drop_path: float = 0.0) -> tuple[nn.Module, list[int]]:
    """Build a randomly initialised encoder, and return it with the widths of its maps.

    The encoder turns (B, 3, H, W) into one (B, width, H / stride, W / stride) map for each of `STRIDES`.
    """
    if pretrained_configuration(name).get("fixed_input_size"):
        raise _unsupported(name, "it takes only one image size")

    def build(**options: Any) -> Any:
        try:
            return timm.create_model(name, features_only=True, drop_path_rate=drop_path or None, **options)
        except Exception as error:  # timm's models refuse in many ways
            if "drop_path_rate" in str(error):
                raise _unsupported(name, "it has no stochastic depth, so it needs drop_path=0") from error
            raise _unsupported(name, f"timm can't take feature maps from it ({error})") from error

    encoder = build()
    strides = encoder.feature_info.reduction()
    if not set(STRIDES) <= set(strides):
        raise _unsupported(name, f"its maps have strides {strides}, not {list(STRIDES)}")
    if strides != list(STRIDES):
        last_at = {stride: index for index, stride in enumerate(strides)}
        encoder = build(out_indices=[last_at[stride] for stride in STRIDES])
    widths = encoder.feature_info.channels()
    if any(width % 2 for width in widths):
        raise _unsupported(name, f"its widths {widths} aren't all even")
    _check_maps(name, encoder, widths)
    return encoder, widths


def pretrained_configuration(name: str) -> dict[str, Any]:
    """timm's record of a model and its published weights. Refuses a name that timm doesn't know."""
    if not timm.is_model(name):
        raise _unsupported(name, "timm has no model of that name")
    try:
        record = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise _unsupported(name, "timm has no weights with that tag") from error
    return record.to_dict() if record else {}


def load_encoder_weights(encoder: nn.Module, name: str, weights: Mapping[str, Tensor]) -> None:
    """Fill `encoder` from a checkpoint of the whole model `name`, in timm's layout or in its authors'.

    timm's own loader leaves missing tensors random in silence, and takes ResNet-34's weights for ResNet-18's.
    This one refuses both.
    """
    whole_model = timm.create_model(name)
    translate = getattr(import_module(timm.model_entrypoint(name).__module__), "checkpoint_filter_fn", None)
    if translate is not None:
        try:
            weights = translate(dict(weights), whole_model)
        except (KeyError, RuntimeError) as error:
            raise InputError(f"The weights aren't those of {name}: {error}") from error
    given = {_comparable(key): value for key, value in weights.items()}
    known = {_comparable(key) for key in whole_model.state_dict()}
    load_exactly(
        encoder,
        {
            key: _for_channels(given[_comparable(key)], own)
            for key, own in encoder.state_dict().items()
            if _comparable(key) in given
        },
        expected=name,
        leftover=[key for key in weights if _comparable(key) not in known],
    )


def load_exactly(module: nn.Module, weights: Mapping[str, Tensor], *, expected: str, leftover: Collection[str]) -> None:
    """Load `weights`, or name the tensors that are missing, left over or of another shape, and change nothing."""
    own = module.state_dict()
    faults = {
        # Checkpoints from before torch 0.4.1 lack BatchNorm's counters, which nothing here uses.
        "missing": [key for key in own if key not in weights and not key.endswith("num_batches_tracked")],
        "left over": [*leftover, *(key for key in weights if key not in own)],
        "of another shape": [key for key in own if key in weights and weights[key].shape != own[key].shape],
    }
    found = [f"{len(keys)} {fault} (such as {keys[0]})" for fault, keys in faults.items() if keys]
    if found:
        raise InputError(f"The weights aren't those of {expected}. Tensors: {'; '.join(found)}.")
    module.load_state_dict({**own, **weights})


def _for_channels(given: Tensor, own: Tensor) -> Tensor:
    """Spread a first convolution's weights for red, green and blue over other channels, in timm's way."""
    takes_colour = given.ndim == own.ndim == 4 and given.shape[1] == 3
    return timm.models.adapt_input_conv(own.shape[1], given) if takes_colour else given


def _comparable(key: str) -> str:
    """Undo what timm's feature wrappers do to keys: a prefix, or `stages_0` for `stages.0`."""
    return re.sub(r"^(model|body)\.", "", key).replace("_", ".")


def _check_maps(name: str, encoder: nn.Module, widths: list[int]) -> None:
    height, width = 64, 96
    try:
        with torch.no_grad():
            shapes = [tuple(features.shape[1:]) for features in encoder.eval()(torch.zeros(1, 3, height, width))]
    except Exception as error:
        raise _unsupported(name, f"it doesn't take every image size ({error})") from error
    encoder.train()
    if shapes != [(channels, height // s, width // s) for channels, s in zip(widths, STRIDES, strict=True)]:
        raise _unsupported(name, f"its maps are channels-last or off their strides ({height}x{width} gives {shapes})")


def _unsupported(name: str, reason: str) -> InputError:
    return InputError(
        f"Unsupported encoder {name!r}: {reason}. pvt_v2_b0 to pvt_v2_b5, resnet34 and convnext_tiny are known to work."
    )
