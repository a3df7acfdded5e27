"""The names of `import nnunet_ext`."""

import ast
import inspect
import re
import sys
from importlib.metadata import packages_distributions, requires, version
from pathlib import Path

import numpy as np
import pytest
import torch
from dicom_files import scan, series_tags, write_contours, write_series
from helpers import (
    QUICK,
    REPOSITORY,
    command,
    disc,
    in_this_process,
    photograph,
    read_volume,
    run_example,
    write_picture,
)
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from reference.seeded_weights import seeded_state_dict

import nnunet_ext
from nnunet_ext.datasets.phantom import write_phantom
from nnunet_ext.errors import InputError
from nnunet_ext.experiments.scheduling import worker
from nnunet_ext.report import writing

SOURCES = {path: ast.parse(path.read_text(encoding="utf-8")) for path in (REPOSITORY / "nnunet_ext").rglob("*.py")}
CALLABLES = [name for name in nnunet_ext.__all__ if name != "InputError"]


def test_dir_editors_and_the_running_package_see_the_same_names():
    imports = [node for node in ast.walk(SOURCES[Path(nnunet_ext.__file__)]) if isinstance(node, ast.ImportFrom)]
    static = {node.module: [alias.name for alias in node.names] for node in imports if "nnunet_ext" in node.module}
    assert sorted(name for names in static.values() for name in names) == sorted(nnunet_ext.__all__)
    assert all(getattr(nnunet_ext, name).__module__ == module for module, names in static.items() for name in names)
    assert {*nnunet_ext.__all__, "__version__"} <= set(dir(nnunet_ext))
    assert nnunet_ext.__version__ == version("nnunet-ext")


@pytest.mark.parametrize("name", [name for name in CALLABLES if name != "Section"])
def test_every_argument_is_documented(name):
    thing = getattr(nnunet_ext, name)
    assert re.findall(r"^    (\w+): ", inspect.getdoc(thing).partition("Args:")[2].partition("\n\n")[0], re.M) == list(
        inspect.signature(thing).parameters
    )


@pytest.mark.slow
def test_every_example_runs(root, monkeypatch):
    monkeypatch.chdir(root)
    monkeypatch.setattr(writing, "_save", lambda *_: ())
    monkeypatch.setattr(worker, "start", in_this_process)
    write_phantom(root / "download", patients=6, shape=(1, 40, 40))
    (root / "download/testing").mkdir()
    (root / "download/training/patient006").rename(root / "download/testing/patient006")
    raw = nnunet_ext.convert_published("acdc", "download", 27).folder
    nnunet_ext.configure(27, "equal", QUICK)
    (root / "IN").symlink_to(raw / "imagesTs")
    for number in range(5):
        write_picture(root / f"images/{number}.png", photograph(number))
        write_picture(root / f"masks/{number}.png", disc(number))
        tags = series_tags(f"P{number}")
        write_series(root / "export", scan(number), **tags)
        write_contours(root / f"export/{number}", {"GTV-1": [(1, 2, 5, 2, 5)]}, tags)
    torch.save(seeded_state_dict(), root / "best.pth")

    nnunet_ext.cross_validate(27, ["nnUNetTrainerEDLDNet"], ["equal"], folds=[1])  # `refine` needs a second fold
    first = ["cross_validate", "export", "predict_files"]  # which make what the others use
    for name in first + [name for name in CALLABLES if name not in (*first, "demo")]:  # the demo has a test of its own
        run_example(name, volume=read_volume(next(raw.glob("imagesTs/*"))))


def test_a_message_names_the_argument_in_python_and_the_flag_on_the_command_line(root):
    write_picture(root / "masks/a.png", disc() * np.uint8(9))
    with pytest.raises(InputError, match="labels= gives 9 to two classes"):
        nnunet_ext.evaluate(root / "masks", root / "masks", labels={"a": 9, "b": 9})
    with pytest.raises(InputError, match="--labels gives 9 to two classes"):
        command(f"evaluate {root}/masks {root}/masks --labels a=9 b=9")


def test_only_the_command_line_prints():
    for path, tree in SOURCES.items():
        prints = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == "print"]
        assert not prints or path.parent.name == "cli" or path.name == "errors.py", path  # that ends nnU-Net's commands


def test_every_imported_package_is_declared():
    imported = set()
    for node in (node for tree in SOURCES.values() for node in ast.walk(tree)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            imported |= {module.partition(".")[0] for module in modules}
    declared = {canonicalize_name(Requirement(text).name) for text in requires("nnunet-ext")}
    providers = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"nnunet_ext"}:
        assert declared & set(map(canonicalize_name, providers.get(module, [module]))), module
