"""The docs can't drift from the code."""

import re
import shlex
import shutil

import pytest
import write_references
from helpers import QUICK, REPOSITORY, command, in_this_process, load, read_volume

from nnunet_ext import cli, configure, settings
from nnunet_ext._utils.storage import write_json
from nnunet_ext.datasets.phantom import write_phantom
from nnunet_ext.experiments.scheduling import worker
from nnunet_ext.planning.plans import check_name
from nnunet_ext.registry import TRAINERS
from nnunet_ext.report import writing

PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [REPOSITORY / "README.md", REPOSITORY / "CONTRIBUTING.md", *REPOSITORY.glob("docs/*.md")]
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def test_the_references_are_current():
    assert settings.reference() in PAGES["settings.md"] and "`--disable_tta`" in PAGES["commands.md"]
    for path, content in write_references.pages().items():
        assert PAGES[path.name] == content, "Run python scripts/write_references.py"


def test_every_documented_command_parses(root, monkeypatch):
    (root / "my_trainer.py").write_text(*blocks("adding-a-network.md", "python"))
    monkeypatch.setenv("nnUNet_extTrainer", str(root))
    shell = "\n".join(block for page in PAGES for block in blocks(page, "sh")).replace("$row", "A")
    commands = re.findall(r"nnunet-ext (.*)", shell)
    assert len(commands) > 30
    for words in commands:
        _, bound, _ = cli.app.parse_args(shlex.split(words, comments=True), exit_on_error=False)
        if words.startswith("configure"):
            check_name(bound.arguments["name"])
            settings.Settings().updated(settings.parse_assignments(bound.arguments.get("assignments", ())))
    assert set(re.findall(r"nnUNetTrainer\w+", shell)) <= {*TRAINERS, "nnUNetTrainerMyNet"}


@pytest.mark.slow
def test_the_manuals_commands_and_python_examples_run_on_a_phantom(root, monkeypatch):
    """In their pages' order, with short trainings. Other tests run those that need more folds or published files."""
    monkeypatch.chdir(root)
    monkeypatch.setattr(writing, "_save", lambda *_: ())
    write_phantom(root / "download", patients=6, shape=(1, 40, 40))
    (root / "download/testing").mkdir()
    (root / "download/training/patient006").rename(root / "download/testing/patient006")
    command("convert acdc download -d 27")
    raw = root / "nnUNet_raw/Dataset027_ACDC"
    for name in ("IN", "FILES_OR_FOLDER"):
        (root / name).symlink_to(raw / "imagesTs")
    (root / "labelsTs").symlink_to(raw / "labelsTs")
    (root / "predictions").symlink_to(root / "OUT")
    configure(27, "2d", QUICK)
    monkeypatch.setattr(worker, "start", in_this_process)

    pages = "comparing.md", "sharing.md", "confidence.md", "predicting.md"
    shell = "\n".join(block for page in pages for block in blocks(page, "sh"))
    shorter = shell.replace("--size 224 --set epochs=300 batch_size=6", "--size 64").replace("-c 2d", "-c equal -f 0")
    lines = re.findall(
        r"nnunet-ext (?!.*(?:--on|refine|import-edldnet|photos))(.*)", shorter.replace("-c equal\n", "-c equal -f 0\n")
    )
    assert len(lines) == 11
    for words in sorted(lines, key=lambda words: words.startswith("evaluate")):
        if words.startswith("predict"):
            shutil.rmtree(root / "OUT", ignore_errors=True)
        assert command(words) == 0, words
    names = {"volume": read_volume(next(raw.glob("imagesTs/*")))}
    for page in ("comparing.md", "confidence.md", "predicting.md"):
        exec(*blocks(page, "python"), names)
    assert names["mask"].shape == (1, 40, 40) and len(names["paths"]) == 2 and len(names["scores"]) == 6
    assert names["status"]["state"].tolist() == ["done"] and "EDLDNet (equal)" in names["report"].read_text()


def record_references_as_predictions(root, dataset):
    """The results folder of a baseline whose one fold predicted every case without a fault."""
    preprocessed = root / "nnUNet_preprocessed" / dataset
    results = root / "nnUNet_results" / dataset / "nnUNetTrainerExtBaseline__nnUNetPlans__2d"
    validation = shutil.copytree(preprocessed / "gt_segmentations", results / "fold_0/validation")
    scored = [{"prediction_file": str(path)} for path in validation.iterdir()]
    write_json(validation / "summary.json", {"metric_per_case": scored})
    shutil.copy(preprocessed / "nnUNetPlans.json", results / "plans.json")
    shutil.copy(preprocessed / "dataset.json", results)


@pytest.mark.slow
def test_the_ejection_fraction_example_keeps_apart_two_patients_of_one_group(root, monkeypatch):
    monkeypatch.chdir(root)
    monkeypatch.setattr(writing, "_save", lambda *_: ())
    write_phantom(root / "download", patients=6, shape=(1, 40, 40))
    patients = sorted((root / "download/training").iterdir())
    shutil.copy(patients[0] / "patient001_frame01.nii.gz", patients[1] / "patient002_frame01.nii.gz")
    command("convert acdc download -d 27")
    assert len({case["group"] for case in load(root / "nnUNet_raw/Dataset027_ACDC/cases.json").values()}) == 5
    configure(27, "2d", QUICK)
    record_references_as_predictions(root, "Dataset027_ACDC")
    assert command("compare 27 -o report --by phase") == 0

    names = {}
    exec(*blocks("comparing.md", "py"), names)
    fractions = names["ejection_fraction"].droplevel(["set", "run"])
    assert len(fractions) == 6
    for patient in patients:
        filled, emptied = ((read_volume(path) == 3).sum() for path in sorted(patient.glob("*_gt.nii.gz")))
        assert fractions.loc[patient.name].tolist() == pytest.approx([1 - emptied / filled] * 2)


@pytest.mark.parametrize(("page", "shape"), [("edldnet.md", (2, 4, 50, 70)), ("xccnet.md", (2, 50, 70))])
def test_the_python_examples_run(page, shape):
    [example] = blocks(page, "python")
    names = {}
    exec(example, names)
    assert names.get("maps", names.get("logits"))[0].shape == shape
    assert all(parameter.grad is not None for parameter in names["network"].parameters())


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?:docs/)?([\w-]+\.md)?#?([\w-]*)\)", text):
            headings = re.findall(r"^#+ (.*)", PAGES[target or page], re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
