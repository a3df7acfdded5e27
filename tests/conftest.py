"""Every test runs offline, on generated data, in nnU-Net folders of its own."""

import os
import random
import shutil

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

# nnU-Net and the Hugging Face client read these when they are imported.
os.environ.update(nnUNet_n_proc_DA="0", nnUNet_def_n_proc="1", nnUNet_compile="false", HF_HUB_OFFLINE="1")
# Tests run side by side, and their networks are so small that waking a second thread takes longer than its work.
# nnU-Net's commands still take every core, and their idle threads would spin.
os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")


settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure():
    from nnunet_ext._utils.machine import collect_less_garbage

    collect_less_garbage()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "prepared_results" in item.fixturenames:  # which trains four folds
            item.add_marker(pytest.mark.slow)


def seed_everything():
    import numpy as np
    import torch

    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """The folder that holds nnU-Net's three. Every test also starts from the same random numbers."""
    from helpers import use_folders, use_threads

    seed_everything()
    use_folders(monkeypatch, tmp_path)
    use_threads(monkeypatch)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("nnunet_ext.registry._registered", {})
    # Unseeded trainings draw a seed, which is the next of a fixed sequence here.
    monkeypatch.setattr("secrets.randbits", random.Random(0).getrandbits)
    return tmp_path


@pytest.fixture
def threads(monkeypatch):
    """Give torch several threads, as a user has. Returns their number."""
    import torch

    monkeypatch.delenv("OMP_NUM_THREADS")
    torch.set_num_threads(2)
    yield 2
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def built_once(tmp_path_factory, worker_id):
    """`built_once(name, build)` returns a root of nnU-Net's folders that `build` has filled, in one of pytest's
    processes for all of them. Tests must copy it before they change it.
    """
    from helpers import use_folders, use_threads

    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent

    def folder(name, build):
        root, finished = shared / name, shared / f"{name}.finished"
        with FileLock(shared / f"{name}.lock"), pytest.MonkeyPatch.context() as monkeypatch:
            if not finished.exists():
                shutil.rmtree(root, ignore_errors=True)
                root.mkdir()
                seed_everything()
                use_folders(monkeypatch, root)
                use_threads(monkeypatch)
                build(root)
                finished.touch()
        return root

    return folder


@pytest.fixture(scope="session")
def prepared(built_once):
    from helpers import QUICK, add_variant, convert_phantom

    from nnunet_ext.planning.configure import configure

    def build(root):
        convert_phantom(root, 1)
        add_variant(root, 2, regions=False)
        add_variant(root, 3, regions=True)
        for dataset_id in (1, 2, 3):
            configure(dataset_id, "quick", QUICK)

    return built_once("prepared", build)


@pytest.fixture
def datasets(prepared, root):
    """Three data sets with the configuration `quick`: 1 plain, 2 with an ignore label, 3 with regions too."""
    shutil.copytree(prepared, root, dirs_exist_ok=True)
    return root


@pytest.fixture(scope="session")
def prepared_results(prepared, built_once):
    from helpers import QUICK, trained

    from nnunet_ext.planning.configure import configure

    def build(root):
        shutil.copytree(prepared, root, dirs_exist_ok=True)
        learning = {"iterations_per_epoch": 40, "edldnet.learning_rate": 0.01, "xccnet.learning_rate": 0.01, "seed": 0}
        learning |= {"augmentation": "none"}
        configure(1, "learnt", {**QUICK, **learning, "patch_size": "40,40", "test_time_mirroring": True})
        for network in ("EDLDNet", "XCCNetLite"):
            for fold in (0, 1):
                trained(network, "learnt", fold=fold).perform_actual_validation(save_probabilities=True)

    return built_once("results", build)


@pytest.fixture
def results(prepared_results, root):
    """As `datasets`, with folds 0 and 1 of EDLDNet and XCC-Net Lite on data set 1's configuration `learnt`."""
    shutil.copytree(prepared_results, root, dirs_exist_ok=True)
    return root
