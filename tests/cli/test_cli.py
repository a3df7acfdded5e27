import sys
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from helpers import command, run, run_example

from nnunet_ext import doctor
from nnunet_ext.errors import InputError
from nnunet_ext.experiments.demo import demo
from nnunet_ext.report import writing
from nnunet_ext.settings import fields


@pytest.mark.parametrize("arguments", ["--help", "configure --help", "predict --help", "--version"])
def test_help_loads_no_torch(arguments):
    imported = run(f"nnunet-ext {arguments}", PYTHONPROFILEIMPORTTIME="1")
    assert " nnunet_ext.cli" in imported and " torch" not in imported and " numpy" not in imported


def test_the_help_lists_every_setting():
    printed = run("nnunet-ext configure --help")
    assert all(key in printed for key in fields())


def test_a_typo_gets_one_message():
    printed = run("nnunet-ext configure 1 --name a --size 64 --set seed=1 epoch=3", succeeds=False)
    assert printed.startswith("Error: Unknown setting 'epoch'. Did you mean epochs?")


@pytest.mark.slow
def test_doctor_passes_a_sound_installation(capsys):
    assert command("doctor") == 0
    printed = capsys.readouterr().out
    assert "a fresh process finds nnUNetTrainerEDLDNet" in printed and "nnunet-ext download" in printed


def test_doctor_names_a_remedy_for_each_failure(root, monkeypatch, capsys):
    (root / "nnunetv2.py").write_text("")
    (root / "nnUNet_results").write_text("")
    monkeypatch.setenv("PYTHONPATH", str(root))
    monkeypatch.delenv("nnUNet_raw")
    monkeypatch.setenv("CC", "absent-compiler")
    monkeypatch.setitem(sys.modules, "nnunet_ext.encoder_weights", None)
    assert command("doctor") == 1
    lines = capsys.readouterr().out.splitlines()
    failures = [number for number, line in enumerate(lines) if line.startswith("FAIL")]
    assert [lines[number].split()[1] for number in failures] == ["folders", "folders", "trainers", "weights"]
    assert all("->" in lines[number + 1] for number in failures)
    assert "nnUNet_compile=false" in lines[-1]


def test_doctor_fails_a_card_that_runs_no_kernel_and_a_compilation_that_fails(monkeypatch):
    def no_kernel(_gpu):
        raise RuntimeError("CUDA error: no kernel image is available")

    card = SimpleNamespace(name="Old card", total_memory=2**33, major=3, minor=5)
    for name, value in {"is_available": True, "device_count": 1, "get_device_properties": card}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    monkeypatch.setenv("nnUNet_compile", "true")
    monkeypatch.setattr(doctor, "_convolve", lambda _gpu: torch.ones(1))
    monkeypatch.setattr(torch, "compile", lambda _: lambda _gpu: 1 / 0)
    assert [finding.state for check in (doctor._device, doctor._compiler) for finding in check()] == ["ok", "FAIL"]
    monkeypatch.setattr(doctor, "_convolve", no_kernel)
    [finding] = doctor._device()
    assert finding.state == "FAIL" and "no kernel image" in finding.text and "capability 3.5" in finding.remedy


@pytest.mark.slow
def test_the_demo_learns_in_folders_of_its_own(root, monkeypatch):
    assert "Synthetic data" in run("nnunet-ext demo", cwd=root)
    summary = pd.read_csv(root / "nnunet-ext-demo/report/summary.csv")
    overall = summary[summary["label"].isna() & summary["fold"].isna()]
    assert overall["cases"].tolist() == [40] * 3 + [10] * 3 and overall["dice"].min() > 0.7
    assert pd.read_csv(root / "nnunet-ext-demo/report/cost.csv").notna().all(axis=None)
    assert (root / "nnunet-ext-demo/report/report.html").read_text().count("data:image/png") == 15
    assert set(pd.read_csv(root / "nnunet-ext-demo/report/subgroups.csv")["column"]) == {"phase"}
    assert "<h2>1. noise</h2>" in (root / "nnunet-ext-demo/predicted/review.html").read_text()
    assert [path.name for path in root.iterdir()] == ["nnunet-ext-demo"]
    monkeypatch.chdir(root)
    monkeypatch.setattr(writing, "_save", lambda *_: ())
    run_example("demo")


def test_the_demo_leaves_a_used_folder_alone(root):
    (root / "thesis.tex").write_text("years of work")
    with pytest.raises(InputError, match="isn't an empty folder"):
        demo(root)
    assert [path.name for path in root.iterdir()] == ["thesis.tex"]
