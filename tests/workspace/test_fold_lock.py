import subprocess
import sys

from nnunet_ext.workspace.runs import Run


def test_asking_whether_a_fold_is_busy_keeps_ones_own_lock(root):
    fold = Run("Dataset001_A", "nnUNetTrainer", "nnUNetPlans", "2d").fold(0)
    take = "import sys, fasteners; print(fasteners.InterProcessLock(sys.argv[1]).acquire(blocking=False))"
    with fold.locked():
        assert not fold.busy()
        assert subprocess.check_output([sys.executable, "-c", take, fold.folder / ".lock"]).strip() == b"False"
