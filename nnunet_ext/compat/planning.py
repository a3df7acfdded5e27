"""A patch for nnU-Net's planner."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from nnunetv2.experiment_planning.experiment_planners import default_experiment_planner

from nnunet_ext._utils.environment import with_variables


@contextmanager
def planning() -> Iterator[None]:
    """Avoids two crashes of nnU-Net's planner: on the `nnUNet_n_proc_DA=0` of seeded runs, and on edited folds."""
    with (
        with_variables({"nnUNet_n_proc_DA": "1"}),
        patch.object(default_experiment_planner, "_maybe_copy_splits_file"),
    ):
        yield
