"""What makes two trainings the same experiment, so that the folds of one run can't disagree."""

import json
from collections.abc import Mapping
from typing import Any

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext.errors import InputError
from nnunet_ext.settings import BEFORE_THEY_EXISTED, PLANS_KEY, Settings, flatten
from nnunet_ext.workspace.runs import Run
from nnunet_ext.workspace.splits import Splits

_OF_PLANS = ("transpose_forward", "image_reader_writer", "label_manager", "foreground_intensity_properties_per_channel")
_OF_DATASET = ("channel_names", "labels", "regions_class_order", "file_ending", "numTraining")


def definition(plans: dict[str, Any], configuration: str, *, defaults: bool = True) -> dict[str, Any]:
    """Everything in the plans that shapes a training of this configuration, by dotted key.

    `defaults` fills in the settings that a stored run predates. Without it, a setting that is unset is left out.
    """
    resolved = dict(PlansManager(plans).get_configuration(configuration).configuration)
    settings = Settings.of(resolved, allow_absent_networks=True).model_dump(mode="json", exclude_unset=not defaults)
    if defaults:
        settings |= {key: value for key, value in BEFORE_THEY_EXISTED.items() if settings[key] is None}
    for key in (PLANS_KEY, "inherits_from"):
        resolved.pop(key, None)
    shared = {key: plans.get(key) for key in _OF_PLANS}
    return flatten({"plans": {**shared, **resolved}, **settings})


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """A line for each key whose value differs."""
    return [
        f"{key} from {before.get(key)} to {after.get(key)}"
        for key in {**before, **after}
        if json.dumps(before.get(key)) != json.dumps(after.get(key))  # tuples equal lists, and NaN equals NaN
    ]


def check_unchanged(run: Run, plans: dict[str, Any], dataset_json: Mapping[str, Any], splits: Splits) -> None:
    """Refuse to add to a run's results under other settings, plans, labels or splits."""
    if not run.started or not run.has_results:
        return
    stored_plans, stored_dataset = run.stored_plans(), run.description()
    found = changes(definition(stored_plans, run.configuration), definition(plans, run.configuration))
    found += changes(*({key: source.get(key) for key in _OF_DATASET} for source in (stored_dataset, dataset_json)))
    if run.splits_file.is_file():
        found += splits.changes_since(run.splits())
    if found:
        raise InputError(
            "\n  ".join([f"{run.folder} has results, and this has changed since:", *found[:12]])
            + "\nUndo that, train under a new configuration name, or delete that folder to start again."
        )
