"""The networks, one record each. Everything else asks here, and names none of them.

Ours are listed below. A user's own register themselves when they are imported, which happens only once a trainer or a
section of settings is asked for that isn't known yet.
"""

import logging
import os
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from nnunet_ext.errors import InputError
from nnunet_ext.registry.edldnet import EDLDNET
from nnunet_ext.registry.record import Network, Section
from nnunet_ext.registry.smp import SMP
from nnunet_ext.registry.unet import BASELINE, STOCK
from nnunet_ext.registry.xccnet import XCCNET, XCCNET_LITE

__all__ = ["BASELINE", "STOCK", "Network", "Section"]

logger = logging.getLogger(__name__)

OURS = (EDLDNET, XCCNET, XCCNET_LITE, SMP, BASELINE)
RECOMMENDED = EDLDNET
"""The network that our advice names."""
RECOMMENDED_ENCODER = str(RECOMMENDED.settings().encoder_to_download())
TRAINERS = tuple(network.trainer for network in OURS)
SECTIONS = {network.section: network.settings for network in OURS if network.section}
PAPERS = {name: protocol for network in OURS for name, protocol in network.papers.items()}
ENTRY_POINTS = "nnunet_ext.networks"

_BUILT_IN = {network.trainer: network for network in (*OURS, STOCK)}
_registered: dict[str, Network] = {}


def register(network: Network) -> None:
    """Make a network of your own known, so that it has settings and can be exported.

    Args:
        network: Its record. docs/adding-a-network.md shows where to call this.

    Example:
        >>> from torch import nn
        >>> def build(settings, input_channels, num_classes, deep_supervision):
        ...     return nn.Conv2d(input_channels, num_classes, 1)
        >>> nnunet_ext.register(nnunet_ext.Network("nnUNetTrainerLinear", build))
    """
    if network.trainer in _BUILT_IN:
        raise InputError(f"The trainer {network.trainer} exists already. Choose another name.")
    if network.section is None and network.settings is not Section:
        raise InputError(f'{network.trainer} has settings, so it needs a name for them, such as section="mynet".')
    if network.section is not None and not network.section.isidentifier():
        raise InputError(f"A section's name is a word such as mynet, got {network.section!r}.")
    for other in _known().values():
        # By name, since nnU-Net imports a trainer's file anew for each search.
        same_class = other.settings.__qualname__ == network.settings.__qualname__
        if network.section and other.section == network.section and not same_class:
            raise InputError(f"The section {network.section!r} belongs to {other.trainer}. Choose another name.")
    _registered[network.trainer] = network


def find_network(trainer: str) -> Network | None:
    """The record with this trainer's name, if there is one."""
    for networks in _searching():
        if trainer in networks:
            return networks[trainer]
    return None


def find_section(section: str) -> type[Section] | None:
    """The class of the settings that start with this name, if there is one."""
    for networks in _searching():
        for network in networks.values():
            if network.section == section:
                return network.settings
    return None


def network_of_class(trainer: type) -> Network | None:
    """The record of a trainer class, or of its nearest parent that has one."""
    known = _known()
    for parent in trainer.__mro__:
        if parent.__name__ in known:
            return known[parent.__name__]
    return None


def network_of_paper(paper: str) -> Network:
    """The network whose paper has this experiment."""
    return next(network for network in OURS if paper in network.papers)


def installed_trainer(name: str) -> Any:
    """The trainer class of this name, if it is ours or that of an installed package, or else None."""
    if name not in _known():
        _import_packages()
    network = _known().get(name)
    if network is None or network.trainer_module is None:
        return None
    return getattr(import_module(network.trainer_module), name)


def find_trainer(name: str) -> Any:
    """The trainer class of this name, whoever wrote it."""
    if trainer := installed_trainer(name):  # nnU-Net's search would first import each of its own
        return trainer
    from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

    try:
        return recursive_find_trainer_class_by_name(name)
    except RuntimeError:
        raise InputError(
            f"There is no trainer {name!r}. Ours are {', '.join(TRAINERS)}. For one of your own, set nnUNet_extTrainer."
        ) from None


def _known() -> dict[str, Network]:
    return _BUILT_IN | _registered


def _searching() -> Iterator[dict[str, Network]]:
    """The known networks, and again after each further place has been searched."""
    yield _known()
    _import_packages()
    yield _known()
    _import_trainer_folders()
    yield _known()


def _import_packages() -> None:
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINTS):
        entry_point.load()


def _import_trainer_folders() -> None:
    """Import the files in `nnUNet_extTrainer`, as nnU-Net does when it looks for a trainer that none of them has."""
    for folder in filter(str.strip, os.environ.get("nnUNet_extTrainer", "").split(os.pathsep)):
        from nnunetv2.utilities.find_class_by_name import recursive_find_python_class

        try:
            recursive_find_python_class(folder, "no such class", None, cleanup_imports_from_base_folder=True)
        except Exception as error:  # a broken file there mustn't stop work that doesn't need it
            logger.warning("A file in %s can't be imported: %s", folder, error)
