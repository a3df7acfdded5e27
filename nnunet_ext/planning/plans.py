"""Reading a configuration from nnU-Net's plans, and the rules for its name."""

import re
from typing import Any

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext.errors import InputError

PARENT = "2d"
_PLANNED_3D = ("3d_fullres", "3d_lowres", "3d_cascade_fullres")


def read_configuration(plans: dict[str, Any], name: str) -> dict[str, Any]:
    """A copy of a 2D configuration, with its inheritance resolved."""
    if name not in plans["configurations"]:
        _refuse_3d_name(name)
        raise InputError(
            f"The plans have no configuration {name!r}, only {', '.join(plans['configurations'])}. "
            "`nnunet-ext configure` adds one."
        )
    configuration = PlansManager(plans).get_configuration(name).configuration
    if len(configuration["patch_size"]) != 2 or configuration.get("previous_stage") or configuration.get("next_stage"):
        raise _not_2d(name)
    return configuration


def check_name(name: str) -> None:
    """Refuse a name that nnU-Net couldn't read back from a results folder, or that its planner would overwrite."""
    _refuse_3d_name(name)
    if not re.fullmatch(r"[^\W_](?:[\w.+=-]{0,98}[^\W_])?", name) or "__" in name:
        raise InputError(
            f"Bad configuration name {name!r}. Use up to 100 letters, digits and . + = - _, with a letter or digit at "
            "each end and no double underscore, such as 2d_short."
        )


def _refuse_3d_name(name: str) -> None:
    if name in _PLANNED_3D:
        raise _not_2d(name)


def _not_2d(name: str) -> InputError:
    return InputError(
        f"{name!r} is a 3D or cascade configuration, and nnunet_ext is for 2D ones. "
        f"Use {PARENT}, or one made by `nnunet-ext configure`."
    )
