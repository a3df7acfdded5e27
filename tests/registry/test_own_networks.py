"""A user's network, as an installed package or as a bare trainer."""

import re
import sys

import pytest
from helpers import make_trainer, predictor_of, run, same_weights, trained

from nnunet_ext import Network, Section, configure, export, load_model, register, registry
from nnunet_ext.comparison.methods import find_methods
from nnunet_ext.errors import InputError
from nnunet_ext.workspace.definition import definition

NETWORK = """
from torch import nn
from nnunet_ext import Network, Section, register

class TinySettings(Section):
    kernel: int = 1

def build(settings, input_channels, num_classes, deep_supervision):
    return nn.Conv2d(input_channels, num_classes, settings.kernel, padding="same")

register(Network("nnUNetTrainerTiny", build, "tiny", TinySettings, "tiny_trainer", citation="Tiny, 2027."))
"""
TRAINER = """
import tiny_network
from nnunet_ext.trainers.base import nnUNetTrainerExtBase

class nnUNetTrainerTiny(nnUNetTrainerExtBase):
    pass
"""
BARE_TRAINER = """
from torch import nn
from nnunet_ext.trainers.base import nnUNetTrainerExtBase

class nnUNetTrainerBare(nnUNetTrainerExtBase):
    @classmethod
    def build_network(cls, settings, input_channels, num_classes, deep_supervision):
        return nn.Conv2d(input_channels, num_classes, 1)
"""


@pytest.fixture
def exported(datasets, monkeypatch):
    """The model of a package's network, after that package has been uninstalled."""
    packages = datasets / "packages"
    (packages / "tiny-1.dist-info").mkdir(parents=True)
    (packages / "tiny-1.dist-info/METADATA").write_text("Name: tiny\nVersion: 1\n")
    (packages / "tiny-1.dist-info/entry_points.txt").write_text("[nnunet_ext.networks]\ntiny = tiny_network\n")
    (packages / "tiny_network.py").write_text(NETWORK)
    (packages / "tiny_trainer.py").write_text(TRAINER)
    with monkeypatch.context() as installed:
        installed.syspath_prepend(packages)
        configure(1, "quick", {"tiny.kernel": "3"})
        with pytest.raises(InputError, match=r"Bad value 'wide' for tiny\.kernel"):
            configure(1, "other", {"tiny.kernel": "wide"})
        trained("Tiny")
        model = export(1, "nnUNetTrainerTiny", "quick", datasets / "model")
    del sys.modules["tiny_network"], sys.modules["tiny_trainer"]
    registry._registered.clear()
    return model


@pytest.mark.slow
def test_a_model_loads_where_its_package_is_installed_and_imports_no_trainer(exported, datasets):
    trained("EDLDNet", dataset_id=2), trained("ExtBaseline", dataset_id=2)
    others = [export(2, f"nnUNetTrainer{name}", "quick", datasets / name) for name in ("EDLDNet", "ExtBaseline")]
    (datasets / "load.py").write_text(
        "import sys, nnunet_ext\n"
        "models = [nnunet_ext.load_model(folder) for folder in sys.argv[1:]]\n"
        "print(models[0].networks[0].kernel_size, *sys.modules)"
    )
    printed = run(f"{sys.executable} load.py {exported} {others[0]} {others[1]}", cwd=datasets, PYTHONPATH="packages")
    assert "(3, 3)" in printed and "Tiny, 2027." in (exported / "README.md").read_text()
    assert not re.search(r"nnunet_ext\.trainers|nnUNetTrainer|tiny_trainer", printed)


def test_without_the_package_no_code_runs_from_the_models_folder(exported, monkeypatch):
    (exported / "tiny_network.py").write_text(NETWORK)
    monkeypatch.chdir(exported)
    with pytest.raises(InputError, match="Install the package"):
        load_model(exported)


def test_without_the_package_its_results_are_read_but_its_settings_arent_passed_over(exported):
    [method] = find_methods("Dataset001_ACDC")
    assert definition(method.runs[0].stored_plans(), "quick")["tiny.kernel"] == 3
    with pytest.raises(InputError, match=r"(?s)Unknown setting 'tiny\.kernel'.*install its package"):
        make_trainer()


def test_a_trainer_without_a_record_trains_and_predicts_but_isnt_exported(datasets, monkeypatch):
    (datasets / "bare.py").write_text(BARE_TRAINER)
    monkeypatch.setenv("nnUNet_extTrainer", str(datasets))
    trainer = trained("Bare")
    assert same_weights(predictor_of(trainer).network, trainer.network)
    with pytest.raises(InputError, match="isn't a registered network"):
        export(1, "nnUNetTrainerBare", "quick", datasets / "model")


class Wide(Section):
    width: int = 1


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (Network("nnUNetTrainerEDLDNet", None), "exists already"),
        (Network("Mine", None, "edldnet", Wide), "belongs to nnUNetTrainerEDLDNet"),
        (Network("Mine", None, settings=Wide), "needs a name"),
        (Network("Mine", None, "my.net", Wide), "is a word"),
    ],
)
def test_a_record_that_would_clash_is_refused(network, message):
    with pytest.raises(InputError, match=message):
        register(network)
