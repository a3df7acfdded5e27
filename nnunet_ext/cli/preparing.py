"""`configure`, `download` and `doctor`: what comes before a training."""

import sys
from typing import Annotated

from cyclopts import Parameter

from nnunet_ext import settings
from nnunet_ext.cli.options import Words
from nnunet_ext.registry import RECOMMENDED, RECOMMENDED_ENCODER
from nnunet_ext.workspace.folders import DEFAULT_PLANS

SETTINGS_HELP = f"Settings. `KEY={settings.RESET}` takes one back to its default.\n\n{settings.reference()}"


def configure(
    dataset_id: Annotated[int, Parameter(name="ID")],
    /,
    *,
    name: str,
    size: int | None = None,
    recipe: settings.Recipe | None = None,
    paper: settings.Paper | None = None,
    assignments: Annotated[Words, Parameter(name="--set")] = (),
    plans: Annotated[str, Parameter(name="-p")] = DEFAULT_PLANS,
) -> None:
    """Add or edit a configuration, and leave it ready to train.

    Args:
        dataset_id: The data set's id.
        name: The configuration to edit. A new one inherits from 2d.
        size: Train on whole images or slices, resized to this height and width.
        recipe: Take the settings for a short training, planned for this data set. --size and --set win over them.
        paper: Take this experiment's settings from its paper. --size and --set win over them.
        assignments: Settings, as KEY=VALUE. The others keep their values.
        plans: nnU-Net's plans identifier.
    """
    flags = {"size": size, "recipe": recipe, "paper": paper}
    shorthands = [f"{key}={value}" for key, value in flags.items() if value is not None]
    changes = settings.parse_assignments([*shorthands, *assignments])
    settings.Settings().updated(changes)  # a typo is refused before torch has loaded
    from nnunet_ext.planning.configure import configure

    configure(dataset_id, name, changes, plans=plans)


def download(encoder: str = RECOMMENDED_ENCODER, /) -> None:
    """Put an encoder's ImageNet weights in the cache, for compute nodes without a network.

    Args:
        encoder: A timm model's name.
    """
    from nnunet_ext.encoder_weights import fetch

    print(fetch(encoder, f"{RECOMMENDED.section}.encoder_weights"))


def doctor() -> None:
    """Check the installation, and name a remedy for whatever is wrong."""
    from nnunet_ext.doctor import examine

    failed = False
    for title, (state, text, remedy) in examine():
        print(f"{state:<5} {title:<9} {text}", flush=True)
        if remedy:
            print(f"{'':<15} -> {remedy}", flush=True)
        failed |= state == "FAIL"
    sys.exit(1 if failed else 0)
