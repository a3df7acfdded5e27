"""The preprocessed cases that a finished run trained on."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext._utils.storage import read_json
from nnunet_ext.workspace.runs import Run


def preprocessing_digest(plans: Mapping[str, Any], configuration: str) -> str:
    """Changes with the preprocessing, and with the data, whose intensity statistics the plans hold."""
    manager = PlansManager(dict(plans))
    own = manager.get_configuration(configuration)
    parts = (own.data_identifier, own.spacing, own.normalization_schemes, own.use_mask_for_norm)
    statistics = manager.foreground_intensity_properties_per_channel
    return hashlib.sha256(repr((parts, statistics)).encode()).hexdigest()


def has_preprocessed_data(run: Run) -> bool:
    """Whether it is on this machine, and hasn't been planned anew since."""
    if not os.environ.get("nnUNet_preprocessed") or not run.data.plans_file(run.plans).is_file():
        return False
    now, then = read_json(run.data.plans_file(run.plans)), run.stored_plans()
    if run.configuration not in now["configurations"]:
        return False
    is_same = preprocessing_digest(now, run.configuration) == preprocessing_digest(then, run.configuration)
    return is_same and run.data.is_preprocessed(_data_identifier(run))


def preprocessed_cases(run: Run) -> Any:
    """nnU-Net's data set, with the cases' `identifiers` and `load_case`."""
    from nnunetv2.training.dataloading.nnunet_dataset import infer_dataset_class

    folder = str(run.data.data_folder(_data_identifier(run)))
    return infer_dataset_class(folder)(folder)


def _data_identifier(run: Run) -> str:
    return PlansManager(run.stored_plans()).get_configuration(run.configuration).data_identifier
