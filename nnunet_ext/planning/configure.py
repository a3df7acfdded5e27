"""`nnunet-ext configure`: adds or edits a configuration, and leaves it ready to train."""

import logging
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext import registry
from nnunet_ext._utils.storage import read_json, write_json
from nnunet_ext.errors import InputError
from nnunet_ext.planning import freshness, papers, unet
from nnunet_ext.planning.derived import check_agreement, derived_keys, derived_names
from nnunet_ext.planning.plans import PARENT, check_name, read_configuration
from nnunet_ext.planning.recipes import fast_recipe
from nnunet_ext.settings import PLANS_KEY, RESET, Settings, as_text, fields, flatten, section_of
from nnunet_ext.workspace import definition
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.folders import DEFAULT_PLANS
from nnunet_ext.workspace.runs import runs_to_protect

logger = logging.getLogger(__name__)

_OF_DERIVED_KEYS = {"size", "patch_size", "normalization", "paper", "unet_width", "unet_norm"}
_OF_OPTIMIZERS = ("learning_rate", "weight_decay", "betas")


def configure(
    dataset: int | str, name: str, settings: Mapping[str, Any] | None = None, *, plans: str = DEFAULT_PLANS
) -> Path:
    """Add or edit a configuration, and leave it ready to train.

    Nothing is written until the settings have been checked. Fingerprinting, planning and preprocessing run only if
    their results are missing.

    Args:
        dataset: The data set's id or name.
        name: The configuration to edit. A new one inherits from `2d`.
        settings: Changes, by dotted key. Settings that aren't named keep their values, and `"default"` takes one back.
            `{"recipe": "fast"}` applies the fast recipe, and the other changes win over it.
        plans: nnU-Net's plans identifier.

    Returns:
        The plans file.

    Example:
        >>> nnunet_ext.configure(27, "short", {"epochs": 50, "batch_size": 4}).name
        'nnUNetPlans.json'
    """
    check_name(name)
    return _configure(StoredDataset.find(dataset), name, dict(settings or {}), plans)


def _configure(dataset: StoredDataset, name: str, changes: Mapping[str, Any], identifier: str) -> Path:
    path = dataset.plans_file(identifier)
    existing = read_json(path) if path.is_file() else None
    before = _current_settings(existing, name) if existing else Settings()
    settings = _apply(before, changes)
    stored = existing["configurations"].get(name) if existing else None
    if name == PARENT or (stored is not None and "inherits_from" not in stored):
        _check_planned_configuration(name, before, settings)
    with dataset.locked():  # so that two commands don't lose each other's edits
        return _write(dataset, name, changes, identifier, before, settings)


def _write(
    dataset: StoredDataset, name: str, changes: Mapping[str, Any], identifier: str, before: Settings, settings: Settings
) -> Path:
    """Give the configuration its `settings`, which are those of `before` with `changes`, and prepare its data."""
    path = dataset.plans_file(identifier)
    plans = freshness.ensure_plans(dataset, identifier)
    unedited = deepcopy(plans)
    if settings.recipe and "recipe" in changes:
        changes = {**fast_recipe(dataset, plans, changes), **changes}
        settings = _apply(before, changes)
    _check_optimizer(settings)
    if settings.paper:
        steps, paper_split = papers.epoch_of_paper(dataset, plans, settings.paper)
        if "paper" in changes and "iterations_per_epoch" not in changes:
            settings = settings.updated({"iterations_per_epoch": steps})
    is_new = name not in plans["configurations"]
    own = plans["configurations"].setdefault(name, {"inherits_from": PARENT})
    if is_new or _OF_DERIVED_KEYS & changes.keys():
        if settings.patch:
            dataset.raw.require()
        keys = derived_keys(plans, read_configuration(plans, own.get("inherits_from", name)), settings)
        for key in derived_names(before) - keys.keys():
            own.pop(key, None)
        own.update(keys)
    own[PLANS_KEY] = settings.block()  # whole, since nnU-Net's inheritance is shallow
    configuration = read_configuration(plans, name)
    check_agreement(configuration, settings)
    _protect_results(unedited, plans)
    write_json(path, plans)
    freshness.ensure_preprocessed(dataset, identifier, name)

    _report(plans, name, settings, new_patch=settings.patch != before.patch)
    if settings.paper:
        differences = papers.differences(settings, steps=steps, paper_split=paper_split)
        logger.info("\n  - ".join(["What differs from the paper:", *differences]))
    return path


def add_seed(path: Path, name: str, seed: int) -> str:
    """Add a configuration that is `name` with a seed, and shares its data, to a plans file. Returns its name."""
    plans = read_json(path)
    unedited, seeded = deepcopy(plans), f"{name}_seed{seed}"
    settings = Settings.of(PlansManager(plans).get_configuration(name).configuration).updated({"seed": seed})
    plans["configurations"][seeded] = {"inherits_from": name, PLANS_KEY: settings.block()}
    _protect_results(unedited, plans)
    write_json(path, plans)
    return seeded


def _protect_results(before: dict[str, Any], after: dict[str, Any]) -> None:
    """Refuse to alter a configuration that has results, be it the edited one or an heir."""
    for run in runs_to_protect(after["dataset_name"]):
        if run.plans == after["plans_name"] and run.configuration in before["configurations"] and run.has_results:
            old, new = (definition.definition(plans, run.configuration, defaults=False) for plans in (before, after))
            if found := definition.changes(old, new):
                raise InputError(
                    f"{run.configuration} has results in {run.folder}, so it can't change ({found[0]}). "
                    "Choose a new configuration name, or delete those results."
                )


def _report(plans: dict[str, Any], name: str, settings: Settings, *, new_patch: bool) -> None:
    logger.info(f"Configuration {name} is ready, with {'these' if settings.values() else 'no'} settings of its own.")
    for key, value in settings.values().items():
        logger.info(f"  {key}={as_text(value)}")
    if problem := unet.patch_problem(read_configuration(plans, name)):
        logger.info(f"Note: {problem}")
    for other, keys in plans["configurations"].items():
        if new_patch and keys.get("inherits_from") == name and "patch_size" not in keys:
            logger.info(f"Note: {other} inherits the new patch.")
    if name == PARENT and settings.values():
        logger.info(f"Note: planning again resets {PARENT}. A configuration of another name keeps its settings.")


def _current_settings(plans: dict[str, Any], name: str) -> Settings:
    return Settings.of(read_configuration(plans, name if name in plans["configurations"] else PARENT))


def _apply(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """The settings after `changes`, which win over a paper's protocol."""
    given = Settings().updated(changes)
    if given.paper:
        settings = settings.updated({**registry.PAPERS[given.paper].settings, "patch_size": RESET})
    replaced = {}  # of size and patch_size, the one that is given replaces the other
    if given.size:
        replaced["patch_size"] = RESET
    elif given.patch_size:
        replaced["size"] = RESET
    settings = settings.updated({**changes, **replaced})
    if settings.paper and settings.recipe:
        raise InputError("A configuration follows either a paper or a recipe. Give each a name of its own.")
    for section in dict.fromkeys(filter(None, map(section_of, changes))):
        changed = {key.removeprefix(f"{section}.") for key in changes if section_of(key) == section}
        settings = settings.updated(flatten({section: settings.section(section).check(changed)}))
    return settings


def _check_optimizer(settings: Settings) -> None:
    """Refuse a setting of an optimiser that won't be used."""
    for key, value in settings.values().items():
        if value is None or key.rpartition(".")[2] not in _OF_OPTIMIZERS:
            continue
        if section_of(key) and settings.optimizer != "own":
            raise InputError(
                f"{key} belongs to that network's own optimiser, which optimizer={settings.optimizer} replaces. "
                f"Set learning_rate or weight_decay, and {key}={RESET}; or else optimizer=own."
            )
        if not section_of(key) and settings.optimizer == "own":
            own_keys = [name for name in fields() if name.endswith(f".{key}")]
            raise InputError(f"{key} needs optimizer=muon or adamw. A network's own has {' or '.join(own_keys)}.")


def _check_planned_configuration(name: str, before: Settings, settings: Settings) -> None:
    """A configuration without a parent is what others inherit from, and has nothing to fall back on."""
    if settings.changes_data:
        raise InputError(
            f"size, paper and normalization would change the data of {name}, which other configurations and "
            f"trainers use. Choose a new name, such as {name}_{settings.size or settings.normalization}."
        )
    if settings.recipe or settings.changes_unet:
        raise InputError(
            f"A recipe, unet_width and unet_norm would change the U-Net of {name}, which other configurations and "
            f"trainers use. Choose a new name, such as {settings.recipe or name + '_unet'}."
        )
    if before.patch_size and not settings.patch_size:
        raise InputError(f"Only planning again restores the patch of {name}: run nnUNetv2_plan_experiment.")
