import re

import pytest
from drawn_results import Page
from helpers import REPOSITORY, command, in_this_process

from nnunet_ext import read_predictions
from nnunet_ext.experiments.scheduling import worker


def without_numbers(text):
    return " ".join(re.sub(r"[-+]?\d[\d.,]*|─+", "", text).split())


@pytest.mark.slow
def test_the_tutorial_runs_as_written_and_prints_what_it_shows(root, monkeypatch, capsys):
    monkeypatch.chdir(root)
    monkeypatch.setattr(worker, "start", in_this_process)
    page = (REPOSITORY / "docs/tutorial.md").read_text(encoding="utf-8")
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, {})
        elif block.startswith("export "):
            for variable, value in re.findall(r"(\w+)=\$PWD/(\w+)", block):
                monkeypatch.setenv(variable, str(root / value))
        elif language == "sh":
            capsys.readouterr()
            assert command(block.removeprefix("nnunet-ext ")) == 0, block
        else:
            printed = without_numbers(capsys.readouterr().out.replace(f"{root}/", ""))
            for line in block.splitlines():
                assert all(without_numbers(part) in printed for part in line.split("...")), line
    table = read_predictions("predicted").set_index("case")
    assert table.loc["blank", "reason"].startswith("unfamiliar") and table.loc["mole_50", "expected_dice"] > 0.8
    assert "1. blank" in Page(root / "predicted/review.html").text
