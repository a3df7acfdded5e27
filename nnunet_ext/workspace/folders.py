"""nnU-Net's three folders, and the names of the files that several of them hold."""

import os
from pathlib import Path
from typing import Literal, get_args

from nnunet_ext.errors import InputError

Variable = Literal["nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"]
VARIABLES: tuple[Variable, ...] = get_args(Variable)
DEFAULT_PLANS = "nnUNetPlans"
DATASET_FILE = "dataset.json"
PLANS_FILE = "plans.json"
"""The copy of the plans that lies beside a trained model or its predictions."""
SPLITS_FILE = "splits_final.json"


def folder(variable: Variable) -> Path:
    """The folder that one of nnU-Net's variables names."""
    if not os.environ.get(variable):
        raise InputError(f"{variable} isn't set. Choose a folder, for example: export {variable}=$HOME/{variable}")
    return Path(os.environ[variable])


def folders_with_id(dataset_id: int) -> list[Path]:
    """Every data set folder with this id, in whichever of nnU-Net's folders are set."""
    if not 0 <= dataset_id <= 999:
        raise InputError(f"A data set id is a number from 0 to 999, got {dataset_id}.")
    roots = [folder(variable) for variable in VARIABLES if os.environ.get(variable)]
    return [path for root in roots for path in sorted(root.glob(f"Dataset{dataset_id:03d}*")) if path.is_dir()]
