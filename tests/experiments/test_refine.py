import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from drawn_results import Page
from helpers import EDLDNET, LITE, SPACING, command, load, read_volume, snapshot, write_volume

import nnunet_ext
from nnunet_ext._utils.storage import write_json
from nnunet_ext.errors import InputError
from nnunet_ext.experiments.deriving import summarise_fold
from nnunet_ext.report import writing
from nnunet_ext.workspace.derived import EnsembleRun, PostprocessedRun, find_derived
from nnunet_ext.workspace.runs import Run

FIRST, SECOND = (Run("Dataset001_ACDC", trainer, "nnUNetPlans", "learnt") for trainer in (EDLDNET, LITE))
CLEANED = PostprocessedRun.of(FIRST)


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr(writing, "_save", lambda *_: ())


def draw_masks(run, fold, *, speck):
    """The references, as if the fold had predicted them, maybe with a false speck of the label 3."""
    for path in run.fold(fold).predictions():
        mask = read_volume(run.data.validation_references / path.name)
        mask[0, :2, :2] = 3 * speck
        write_volume(path, mask, SPACING[::-1], (0, 0, 0))
    summarise_fold(run, fold)


def add_test_cases(root):
    raw = FIRST.data.raw
    for number in range(2):
        scan = read_volume(raw.images("Tr") / f"patient00{number + 1}_frame01_0000.nii.gz")
        write_volume(raw.images("Ts") / f"new{number}_0000.nii.gz", scan + 1, SPACING[::-1], (0, 0, 0))
        raw.references("Ts").mkdir(exist_ok=True)
        shutil.copy(
            raw.references("Tr") / f"patient00{number + 1}_frame01.nii.gz", raw.references("Ts") / f"new{number}.nii.gz"
        )


def test_a_folds_postprocessing_is_chosen_without_its_own_cases(results):
    draw_masks(FIRST, 0, speck=True)
    draw_masks(FIRST, 1, speck=False)
    [steps] = nnunet_ext.refine(1, trainers=[EDLDNET])["keep_largest"]
    by_fold = load(CLEANED.folder / "refined.json")["steps_by_fold"]
    assert by_fold == {"0": [], "1": steps} and steps[0] == [1, 2, 3]
    assert all(read_volume(path)[0, 0, 0] == 3 for path in CLEANED.fold(0).predictions())


def test_a_postprocessed_row_is_compared_tested_and_exported(results):
    for fold in 0, 1:
        draw_masks(FIRST, fold, speck=True)
    add_test_cases(results)
    assert command(f"refine 1 -tr {FIRST.name}") == command(f"test 1 -tr {EDLDNET}") == 0
    nnunet_ext.compare(1, results / "report", trainers=[EDLDNET])
    summary = pd.read_csv(results / "report/summary.csv").query("label.isna() and fold.isna()")
    assert summary["method"].tolist() == ["EDLDNet (learnt)", "EDLDNet (learnt) post-processed"] * 2
    assert summary["dice"].iloc[0] < summary["dice"].iloc[1] == 1

    assert command(f"export 1 -tr {EDLDNET} -c learnt -o {results}/model --postprocessed") == 0
    assert command(f"predict -m {results}/model -i {FIRST.data.raw.images('Ts')} -o {results}/out") == 0
    tested = read_volume(next(CLEANED.folder.glob("test/*/*/new0.nii.gz")))
    assert np.mean(read_volume(results / "out/new0_0000.nii.gz") == tested) > 0.999
    card = (results / "model/README.md").read_text()
    assert f"folds 0 1 | 2 | {summary['dice'].iloc[3]:.3f} |" in card and "| 0 | 2 | 1.000 |" in card


def test_an_ensemble_averages_probabilities_in_the_validation_and_in_a_test(results):
    add_test_cases(results)
    assert len(nnunet_ext.refine(1, ensemble=True)) == 4
    ensemble = EnsembleRun.of(FIRST, SECOND)
    assert {FIRST.name, SECOND.name, ensemble.name} <= set(nnunet_ext.run_test(1)["run"])
    for mask in ensemble.fold(1).predictions()[0], next(ensemble.folder.glob("test/*/*/new0.nii.gz")):
        within = mask.relative_to(ensemble.folder).with_name(mask.name.replace(".nii.gz", ".npz"))
        total = sum(np.load(run.folder / within)["probabilities"] for run in (FIRST, SECOND))
        assert np.array_equal(read_volume(mask), total.argmax(0))
    text = Page(nnunet_ext.compare(1, results / "report")).text
    assert "EDLDNet (learnt) + XCCNetLite (learnt)" in text and text.count("Unequal budgets") == 1
    assert "+ XCC" not in Page(nnunet_ext.compare(1, results / "trained", refined=False)).text
    costs = pd.read_csv(results / "report/cost.csv").query("not postprocessed")
    assert costs["parameters"].iloc[2] == costs["parameters"].iloc[:2].sum()


def test_a_row_whose_source_has_changed_is_left_out_until_it_is_made_again(results):
    draw_masks(FIRST, 1, speck=True)
    nnunet_ext.refine(1, trainers=[EDLDNET])
    draw_masks(FIRST, 0, speck=True)
    assert "post-processed is left out" in Page(nnunet_ext.compare(1, results / "report")).text
    with pytest.raises(InputError, match="out of date"):
        nnunet_ext.export(1, EDLDNET, "learnt", results / "model", postprocessed=True)
    nnunet_ext.refine(1, trainers=[EDLDNET])
    assert CLEANED.is_current()


def test_one_fold_or_one_member_is_refused(results):
    with pytest.raises(InputError, match="An ensemble needs two runs"):
        nnunet_ext.refine(1, trainers=[EDLDNET], ensemble=True)
    shutil.rmtree(SECOND.fold(1).folder)
    with pytest.raises(InputError, match="no 2 finished folds of nnUNetTrainerXCCNetLite"):
        nnunet_ext.refine(1, trainers=[LITE])


@pytest.mark.parametrize("fault", ["missing", "of an earlier validation"])
def test_probabilities_are_predicted_again_and_the_validation_stays_as_it_is(results, fault):
    ensemble = EnsembleRun.of(FIRST, SECOND)
    stored = [
        [np.load(path)["probabilities"] for path in sorted(run.fold(1).folder.glob("*/*.npz"))]
        for run in ensemble.members
    ]
    for path, probabilities in zip(sorted(FIRST.fold(1).folder.glob("*/*.npz")), stored[0], strict=True):
        path.unlink() if fault == "missing" else np.savez(path, probabilities=probabilities[::-1])
    before = snapshot(FIRST.fold(1).folder)
    nnunet_ext.refine(1, ensemble=True)
    masks = np.stack([read_volume(path) for path in ensemble.fold(1).predictions()])
    assert np.mean(masks == np.sum(stored, axis=0).argmax(1)) > 0.999 and snapshot(FIRST.fold(1).folder) == before


def test_a_postprocessing_without_steps_is_no_row(results):
    for fold in 0, 1:
        draw_masks(FIRST, fold, speck=False)
    assert nnunet_ext.refine(1, trainers=[EDLDNET])["keep_largest"].tolist() == [[]]
    assert "post-processed" not in Page(nnunet_ext.compare(1, results / "report")).text


def test_a_seed_without_steps_stays_among_the_postprocessed_seeds(results):
    seeds = [replace(FIRST, configuration=f"learnt_seed{seed}") for seed in (1, 2)]
    for run in seeds:
        shutil.copytree(FIRST.folder, run.folder)
        plans = run.stored_plans()
        plans["configurations"][run.configuration] = {"inherits_from": "learnt"}
        write_json(run.folder / "plans.json", plans)
        for fold in 0, 1:
            draw_masks(run, fold, speck=run is seeds[0])
    assert [bool(steps) for steps in nnunet_ext.refine(1, trainers=[run.name for run in seeds])["keep_largest"]] == [
        True,
        False,
    ]
    assert len(find_derived(FIRST.dataset, seeds)) == 2 and not find_derived(FIRST.dataset, seeds[1:])
