"""Each way of installing, into a new environment that borrows only this one's dependencies."""

import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from helpers import REPOSITORY, run

from nnunet_ext import discovery

LOOKUP = """
from nnunetv2.utilities.find_class_by_name import recursive_find_python_class as find
assert find("absent", "resize_slices", "nnunetv2.imageio") is None
print(find("absent", "AbdomenWindowNormalization", current_module="nnunetv2.preprocessing.normalization"))
import sys
print(getattr(sys.modules.get("nnunet_ext"), "__file__", None))
"""


@pytest.mark.parametrize("way", ["wheel", "git", "editable"])
def test_nnunet_finds_us_after_installing_and_not_after_uninstalling(tmp_path, way):
    source = tmp_path / "source"
    source.mkdir()
    for name in ("nnunet_ext", "startup"):
        shutil.copytree(REPOSITORY / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    venv.create(tmp_path / "environment", symlinks=True)
    python = tmp_path / "environment/bin/python"
    [packages] = tmp_path.glob("environment/lib/*/site-packages")
    (packages / "zz_dependencies.pth").write_text("\n".join(site.getsitepackages()))  # their .pth files don't run
    before = sorted(packages.rglob("*"))

    pip, offline = f"{python} -m pip --quiet", "--no-deps --no-build-isolation --no-index"
    if way == "wheel":
        run(f"{pip} wheel {offline} --wheel-dir {tmp_path} {source}")
    elif way == "git":
        for command in (
            "init",
            "add .",
            "-c user.name=test -c user.email=test@example.org commit --no-gpg-sign -m all",
        ):
            run(f"git {command}", cwd=source)
    target = {"wheel": next(tmp_path.glob("*.whl"), ""), "git": f"git+file://{source}", "editable": f"-e {source}"}[way]
    run(f"{pip} install {offline} --ignore-installed {target}")
    found = run(f"{python} -c '{LOOKUP}'", cwd=tmp_path)
    assert "nnunet_ext.planning.normalization.AbdomenWindowNormalization" in found
    assert str(source if way == "editable" else packages) in found
    assert not list(packages.glob("nnunetv2*"))

    run(f"{pip} uninstall --yes nnunet-ext")
    assert run(f"{python} -c '{LOOKUP}'", cwd=tmp_path).split() == ["None", "None"]
    assert sorted(packages.rglob("*")) == before


def test_start_up_loads_only_the_hook(tmp_path):
    modules = run(f"{sys.executable} -c 'import sys; print(*sys.modules)'", cwd=tmp_path).split()
    assert sorted(name for name in modules if name.startswith(("nnunet", "torch", "numpy", "pydantic"))) == [
        "nnunet_ext",
        "nnunet_ext.discovery",
        "nnunet_ext_hook",
    ]


def test_another_package_of_our_name_doesnt_disturb_start_up(tmp_path):
    (tmp_path / "nnunet_ext.py").write_text("")
    entry_point = (REPOSITORY / "startup/nnunet_ext_hook.start").read_text().strip()
    script = f"import pkgutil; pkgutil.resolve_name({entry_point!r})()"  # as Python 3.15 runs it, after the .pth file
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env={"PYTHONPATH": "."}, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def test_nnunets_own_class_wins_and_installing_twice_changes_nothing(tmp_path, monkeypatch):
    from nnunetv2.utilities import find_class_by_name

    finders = list(sys.meta_path)
    discovery.install()
    assert sys.meta_path == finders
    monkeypatch.setattr(find_class_by_name, "_recursive_find_python_class", lambda *_, **__: Path)
    lookup = find_class_by_name.recursive_find_python_class
    assert lookup(str(tmp_path), "nnUNetTrainerEDLDNet", "nnunetv2.training.nnUNetTrainer") is Path


@pytest.mark.slow
def test_timm_imports_without_torch_jit_interface_and_torch_stays_unpatched(tmp_path):
    script = """
import torch
vars(torch.jit).pop("interface", None)  # as in torch 2.16
import timm
assert timm.is_model("hrnet_w18") and not hasattr(torch.jit, "interface")
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
