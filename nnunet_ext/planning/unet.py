"""nnU-Net's own U-Net on another patch. Its depth belongs to the patch, so a new patch needs a new plan."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from nnunetv2.utilities.json_export import recursive_fix_for_json_export
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext.compat.planning import planning
from nnunet_ext.settings import Settings, as_text

_NORMS = {"instance": "torch.nn.modules.instancenorm.InstanceNorm2d", "batch": "torch.nn.modules.batchnorm.BatchNorm2d"}


def plan_for_patch(
    plans: dict[str, Any], parent: Mapping[str, Any], patch: Sequence[int], *, whole_images: bool
) -> dict[str, Any]:
    """The keys of the configuration `parent` that change with the patch: the U-Net, and a batch of the same memory."""
    image = np.array(patch if whole_images else parent["median_image_size_in_voxels"])
    spacing = np.multiply(parent["spacing"], parent["median_image_size_in_voxels"]) / image
    with planning():
        planner = PlansManager(plans).experiment_planner_class(plans["dataset_name"])
        planner.UNet_vram_target_GB = 1e9  # keeps the patch, and leaves only the planner's other limits on the batch
        pixels = image.prod() * plans["original_median_shape_after_transp"][0] * len(planner.dataset)
        plan = planner.get_plans_for_configuration(spacing, patch, "", pixels, {})
    same_memory = int(parent["batch_size"] * np.prod(parent["patch_size"]) / np.prod(patch))
    keys = {
        "patch_size": list(patch),
        "batch_size": min(plan["batch_size"], max(planner.UNet_min_batch_size, same_memory)),
        "architecture": plan["architecture"],
    }
    if whole_images:
        keys |= {"spacing": spacing.tolist(), "median_image_size_in_voxels": list(patch)}
    recursive_fix_for_json_export(keys)
    return keys


def with_layers_of(settings: Settings, architecture: Mapping[str, Any]) -> dict[str, Any]:
    """A configuration's `architecture` with the width and the normalisation that the settings ask for, if any."""
    options = dict(architecture["arch_kwargs"])
    if settings.unet_width:
        widths = options["features_per_stage"]
        options["features_per_stage"] = [width * settings.unet_width // widths[0] for width in widths]
    if settings.unet_norm:
        options["norm_op"] = _NORMS[settings.unet_norm]
    return {**architecture, "arch_kwargs": options}


def patch_problem(configuration: Mapping[str, Any]) -> str | None:
    """Why the configuration's U-Net can't take its patch, if it can't. Our networks pad, and take any patch."""
    patch = np.array(configuration["patch_size"])
    stride = np.prod(configuration["architecture"]["arch_kwargs"]["strides"], axis=0)
    if not (patch % stride).any():
        return None
    given, strides, nearest = (as_text(sizes.tolist()) for sizes in (patch, stride, patch + -patch % stride))
    return (
        f"nnU-Net's U-Net can't take the patch {given}, which isn't a multiple of its stride {strides}. "
        f"The baseline needs a size such as {nearest}."
    )
