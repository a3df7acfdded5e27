"""The keys of a plans configuration that follow from the settings of size, patch, normalisation and U-Net."""

from collections.abc import Mapping
from typing import Any

from nnunet_ext.errors import InputError
from nnunet_ext.planning import unet, whole_images
from nnunet_ext.planning.normalization import SCHEMES
from nnunet_ext.settings import Settings, as_text

_OF_PATCH = ("patch_size", "batch_size", "architecture")
_OF_SIZE = (
    *_OF_PATCH,
    "spacing",
    "median_image_size_in_voxels",
    "data_identifier",
    *whole_images.configuration_keys(1),
)
_OF_NORMALIZATION = ("normalization_schemes", "use_mask_for_norm", "data_identifier")


def derived_names(settings: Settings) -> set[str]:
    """The keys that `derived_keys` gives for these settings."""
    return {
        *(_OF_PATCH if settings.patch_size else ()),
        *(_OF_SIZE if settings.size else ()),
        *(("architecture",) if settings.changes_unet else ()),
        *(_OF_NORMALIZATION if settings.normalization in SCHEMES else ()),
    }


def derived_keys(plans: dict[str, Any], parent: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """What a configuration with these settings changes in its `parent`."""
    if settings.normalization == "8bit":
        _check_8bit(plans)
    keys = _data_keys(parent, settings)
    if settings.patch:
        keys |= unet.plan_for_patch(plans, parent, settings.patch, whole_images=bool(settings.size))
    if settings.changes_unet:
        keys["architecture"] = unet.with_layers_of(settings, keys.get("architecture", parent["architecture"]))
    if settings.changes_data:
        # Its own folder, or preprocessing would delete the parent's. Configurations with the same data share one.
        keys["data_identifier"] = f"{parent['data_identifier']}_{settings.size or 'native'}_{settings.normalization}"
    return keys


def check_agreement(configuration: Mapping[str, Any], settings: Settings) -> None:
    """Refuse settings that can't work in this configuration, or that an edit by hand has left without effect."""
    if settings.needs_square_patch and len(set(configuration["patch_size"])) > 1:
        raise InputError(
            f"augmentation={settings.augmentation} makes quarter turns, so it needs a square patch, not "
            f"{as_text(configuration['patch_size'])}. Set size or patch_size."
        )
    expected = _data_keys(configuration, settings) | ({"patch_size": list(settings.patch)} if settings.patch else {})
    for key, value in expected.items():
        if configuration[key] != value:
            raise InputError(
                f"The settings need {key}={as_text(value)} in the plans, which have {as_text(configuration[key])}. "
                "Set size, patch_size and normalization with `nnunet-ext configure`, which writes both."
            )
    if unet.with_layers_of(settings, configuration["architecture"]) != configuration["architecture"]:
        raise InputError(
            "The U-Net in the plans isn't the one that the settings describe. "
            "Set unet_width and unet_norm with `nnunet-ext configure`, which writes both."
        )


def _data_keys(parent: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    keys = whole_images.configuration_keys(settings.size) if settings.size else {}
    if settings.normalization in SCHEMES:
        channels = len(parent["normalization_schemes"])
        keys["normalization_schemes"] = [SCHEMES[settings.normalization]] * channels
        keys["use_mask_for_norm"] = [False] * channels
    return keys


def _check_8bit(plans: Mapping[str, Any]) -> None:
    for channel in plans["foreground_intensity_properties_per_channel"].values():
        if channel["min"] < 0 or channel["max"] > 255:
            raise InputError(
                f"normalization=8bit needs values from 0 to 255, but the images have {channel['min']:g} to "
                f"{channel['max']:g}. Set normalization=nnunet."
            )
