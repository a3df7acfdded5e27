"""The names that a portable model may use. nnU-Net imports and calls whatever its plans name."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from nnunet_ext import registry
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.orientation import Layout

_MOST_PATCH_PIXELS = 2**26
_READERS = (
    "NaturalImage2DIO",
    "SimpleITKIO",
    "SimpleITKIOWithReorient",
    "NibabelIO",
    "NibabelIOWithReorient",
    "Tiff3DIO",
)
_RESAMPLERS = ("resample_data_or_seg_to_shape", "resample_torch_fornnunet", "no_resampling_hack", "resize_slices")
_OF_CONFIGURATION = {
    "preprocessor_name": ("DefaultPreprocessor", "WholeImagePreprocessor"),
    **{f"resampling_fn_{what}": _RESAMPLERS for what in ("data", "seg", "probabilities")},
    "inherits_from": (None,),
    "previous_stage": (None,),
}
_NORMALIZERS = (
    "ZScoreNormalization",
    "CTNormalization",
    "NoNormalization",
    "RescaleTo01Normalization",
    "RGBTo01Normalization",
    "AbdomenWindowNormalization",
)
_NETWORKS = tuple(
    f"dynamic_network_architectures.architectures.unet.{name}" for name in ("PlainConvUNet", "ResidualEncoderUNet")
)
_LAYERS = (
    None,
    "torch.nn.LeakyReLU",
    "torch.nn.ReLU",
    *(
        f"torch.nn.modules.{layer}{dimensions}d"
        for layer in ("conv.Conv", "instancenorm.InstanceNorm", "batchnorm.BatchNorm", "dropout.Dropout")
        for dimensions in (2, 3)
    ),
)


def check_names(trainer: str, plans: Mapping[str, Any], name: str) -> None:
    """Refuse any other name, before nnU-Net sees the plans. timm checks the encoder's against its own registry."""
    configuration = plans["configurations"][name]
    architecture = configuration["architecture"]
    if registry.find_network(trainer) is None:
        raise InputError(
            f"its trainer {trainer!r} isn't on the list of registered networks. Install the package that registers it, "
            "or set nnUNet_extTrainer."
        )
    if Layout.of_reader(plans["image_reader_writer"]) is None:
        _require("image_reader_writer", plans["image_reader_writer"], _READERS)
    _require("label_manager", plans["label_manager"], ["LabelManager"])
    for key, allowed in _OF_CONFIGURATION.items():
        _require(key, configuration.get(key), allowed)
    for scheme in configuration["normalization_schemes"]:
        _require("normalization", scheme, _NORMALIZERS)
    _require("network", architecture["network_class_name"], _NETWORKS)
    for key in architecture["_kw_requires_import"]:
        _require(key, architecture["arch_kwargs"][key], _LAYERS)
    if not 0 < math.prod(configuration["patch_size"]) <= _MOST_PATCH_PIXELS:
        raise InputError(f"the patch {configuration['patch_size']} is past the limit of {_MOST_PATCH_PIXELS:,} pixels.")


def _require(what: str, name: Any, allowed: Collection[str | None]) -> None:
    if name not in allowed:
        raise InputError(f"its {what} {name!r} isn't on the list of what a portable model may name.")
