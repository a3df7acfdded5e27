"""`compare` distinguishes claims about methods from claims about trained models."""

import pandas as pd
from drawn_results import BASELINE, CASES, NAME, NETWORK, compared, drawn
from helpers import load
from test_leaks import add_test

from nnunet_ext._utils.storage import write_json

METHOD = "XCCNetLite (2d)"


def make_masks(first_fold_error, second_fold_error):
    errors = [first_fold_error] * 12 + [second_fold_error] * 12
    return {case: drawn(index, error) for index, (case, error) in enumerate(zip(CASES, errors, strict=True))}


def test_one_bad_training_is_no_difference_in_any_metric_label_or_subgroup(root, add_run):
    path = root / f"nnUNet_raw/{NAME}/cases.json"
    sites = ["north"] * 12 + ["south"] * 10 + ["north"] * 2
    records = load(path)
    write_json(path, {case: records[case] | {"columns": {"site": sites[index]}} for index, case in enumerate(CASES)})
    add_run(BASELINE, 0)
    add_run(NETWORK, 0, masks=make_masks(3, 0))
    text, overall, differences = compared(root, by="site")
    assert f"{METHOD} against Baseline (2d): no difference shown" in text and "train more folds or seeds" in text
    for name, column in ("differences", "p_holm"), ("other_differences", "p_corrected"):
        rows = pd.read_csv(root / f"out/{name}.csv")
        assert (rows[column] > 0.05).all() and (rows["low"] < 0).all() and (rows["high"] > 0).all()
    assert differences.loc[METHOD, "trainings"] == 2 and overall.loc[METHOD, "dice_high"] == 1
    # All of the south is in one fold, so its difference from the north can't be separated from that fold's training.
    assert "(n = 7). This is about these trained models only" in text


def test_seeds_that_disagree_are_no_difference(root, add_run):
    for seed, error in (1, 0), (2, 0), (3, 3):
        add_run(BASELINE, 0, f"2d_seed{seed}", folds={0: CASES[:12]}, seed=seed)
        add_run(NETWORK, error, f"2d_seed{seed}", folds={0: CASES[:12]}, seed=seed)
    text, _, differences = compared(root, folds=[0])
    assert f"{METHOD} against Baseline (2d): no difference shown" in text and "Of these trained models" not in text
    assert differences.loc[METHOD, "trainings"] == 3


def test_one_fold_is_no_cross_validation_and_its_verdict_is_about_the_models(root, add_run):
    add_run(BASELINE, 1)
    add_run(NETWORK, 0)
    text = compared(root, folds=[1])[0]
    assert "Cross-validation" not in text and set(pd.read_csv(root / "out/cases.csv")["set"]) == {"Validation, fold 1"}
    assert f"Of these trained models, {METHOD} scores higher than Baseline (2d)" in text
    assert "a claim about the methods needs at least two folds of both, or at least two seeds of each" in text


def test_a_test_set_with_one_seed_gives_a_verdict_about_the_models(root, add_run):
    for trainer in BASELINE, NETWORK:
        add_test(root, add_run(trainer, 1), NAME)
    text = compared(root)[0]
    assert text.count(f"Of these trained models, {METHOD} against") == 1
    assert "a claim about the methods needs a cross-validation of both, or at least two seeds of each" in text
    assert pd.read_csv(root / "out/differences.csv").query("label.isna()")["trainings"].tolist() == [2, 1]


def test_no_report_file_contains_the_text_of_a_group(root, add_run):
    names = ["jane doe"] * 12 + [f"john roe {letter}" for letter in "aabbccddeeff"]
    records = {case: {"group": name} for case, name in zip(CASES, names, strict=True)}
    write_json(root / f"nnUNet_raw/{NAME}/cases.json", records)
    add_run(BASELINE, 1)
    assert "has 12 of the 24 cases" in compared(root)[0]
    for path in filter(lambda path: path.is_file(), (root / "out").rglob("*")):
        assert not any(name.encode() in path.read_bytes() for name in names), path
    groups = pd.read_csv(root / "out/cases.csv").drop_duplicates("case")["group"]
    assert sorted(groups.value_counts()) == [2] * 6 + [12]
