"""`compare`, on results folders whose masks are drawn rather than predicted."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from drawn_results import BASELINE, CASES, LABELS, NAME, NETWORK, Page, compared, drawn, minded, write_log
from helpers import command, load, snapshot, write_picture

from nnunet_ext._utils.storage import write_json
from nnunet_ext.comparison import case_scores
from nnunet_ext.errors import InputError
from nnunet_ext.report import writing

SAVE_FIGURE = writing._save


@pytest.mark.slow
def test_the_files_keep_names_as_text_and_need_no_network(root, add_run, monkeypatch, capsys):
    monkeypatch.setattr(writing, "_save", SAVE_FIGURE)
    add_run(BASELINE, 1)
    add_run(NETWORK, 0, masks={"$x^$": np.zeros((48, 64), np.uint8)})
    assert command(f"compare 9 -o {root}/out") == 0
    assert "XCCNetLite (2d)" in capsys.readouterr().out
    page = Page(root / "out/report.html")
    assert all(label in page.text for label in list(LABELS)[1:]) and not page.tags & {"b", "script", "iframe"}
    assert len(page.links) == 6 and all(link.startswith("data:") for link in page.links) and "url(" not in page.text
    assert len(list(root.glob("out/figures/*.pdf"))) == len(list(root.glob("out/figures/*.png"))) == 5
    cases = pd.read_csv(root / "out/cases.csv")
    assert {"<b>", "'=1+1", "a_b%"} < set(cases["case"]) and set(cases["label"]) == {"<b>&=", "'=a_b% 肝 $\\x"}
    latex = (root / "out/tables.tex").read_text(encoding="utf-8")
    assert r"\textless{}b\textgreater{}\&=" in latex and r"=a\_b\% 肝 \$\textbackslash{}x" in latex
    if shutil.which("pdflatex"):
        subprocess.run(
            ["pdflatex", "-halt-on-error", "-interaction=batchmode", "tables.tex"], cwd=root / "out", check=True
        )


@pytest.mark.slow
def test_scores_intervals_and_verdicts(root, add_run):
    add_run(BASELINE, 1)
    add_run(NETWORK, 0)
    add_run("nnUNetTrainer", 1)
    text, overall, differences = compared(root)
    rings = [(drawn(number) == 1, drawn(number, 1) == 1) for number in range(24)]
    overlaps, sizes = np.array([(2 * (a & b).sum(), a.sum() + b.sum()) for a, b in rings]).T
    row = overall.loc["Baseline (2d)"]
    assert row["dice"] == pytest.approx((np.mean(overlaps / sizes) + 1) / 2) and row["dice_low"] < row["dice"]
    assert row["pooled_dice"] == pytest.approx((overlaps.sum() / sizes.sum() + 1) / 2)
    better = differences.loc["XCCNetLite (2d)"]
    assert (row["cases"], row["groups"], better["groups"]) == (24, 12, 12)
    assert better["difference"] == pytest.approx(1 - row["dice"]) and better["p_holm"] == pytest.approx(2 * better["p"])
    assert (
        "XCCNetLite (2d) scores higher than Baseline (2d)" in text
        and "optimisers" not in text
        and "shorter" not in text
    )
    assert "nnU-Net (2d) against Baseline (2d): no difference shown" in text
    assert pd.read_csv(root / "out/cost.csv")["macs"].gt(1e6).all()
    assert "Baseline (2d) scores lower than XCCNetLite (2d)" in compared(root, baseline=NETWORK)[0]
    with pytest.raises(InputError, match="No result is named"):
        compared(root, baseline="absent")


@pytest.mark.slow
def test_seeds_are_one_method_and_other_settings_are_another(root, add_run):
    add_run(BASELINE, 1)
    add_run(NETWORK, 0, "2d_seed1", seed=1)
    add_run(NETWORK, 2, "2d_seed2", seed=2)
    add_run(NETWORK, 0, "flat", schedule="constant")
    _, overall, differences = compared(root)
    assert overall["seeds"].to_dict() == {"Baseline (2d)": 1, "XCCNetLite (2d)": 2, "XCCNetLite (flat)": 1}
    row = overall.loc["XCCNetLite (2d)"]
    assert row["dice"] == pytest.approx((row["worst_seed"] + 1) / 2) and differences["groups"].tolist() == [12, 12]


def test_what_one_seed_invents_counts_for_that_seed_alone(root, add_run):
    empty = dict.fromkeys(["case4", "case5", "case6"], np.zeros((48, 64), np.uint8))
    for case, mask in empty.items():
        write_picture(root / f"nnUNet_preprocessed/{NAME}/gt_segmentations/{case}.png", mask)
    for seed, invented in enumerate(empty):
        add_run(NETWORK, 0, f"2d_seed{seed}", masks={**empty, invented: drawn(0)}, seed=seed)
    [row] = compared(root)[1].itertuples()
    assert [row.dice, row.iou, row.worst_seed, row.best_seed] == pytest.approx([21 / 22] * 4)


def test_a_stock_variant_is_the_baseline_and_a_failed_fold_is_named(root, add_run):
    add_run("nnUNetTrainer_50epochs", 1, epochs=50)
    add_run("nnUNetTrainerXCCNetLiteCopy", 1)
    add_run(NETWORK, 0, masks=dict.fromkeys(CASES[12:], np.zeros((48, 64), np.uint8)))
    text, overall, differences = compared(root)
    assert set(differences["baseline"]) == {"50epochs (2d)"} and overall.index[-1] == "XCCNetLite (2d)"
    assert "SGD starts slowly" in text and "XCCNetLite (2d) learnt nothing in fold 1" in minded(root)


def test_budgets_short_runs_and_unfinished_folds_show_at_the_top_and_in_the_verdict(root, add_run):
    add_run(BASELINE, 1, epochs=2)
    add_run(NETWORK, 0, epochs=150, folds={0: CASES[:12], "all": CASES})
    text, overall, differences = compared(root)
    top, _ = text.split("scores higher")
    assert all(
        words in top for words in ("Unequal budgets", "500 of 250,000 steps", "no result for fold 1", "fold all")
    )
    assert re.search("unfinished.*Unequal budgets.*SGD starts slowly", minded(root)) and "fold all" not in minded(root)
    assert overall["cases"].tolist() == [24, 12] and differences["groups"].tolist() == [6]


def test_runs_on_other_splits_arent_paired_and_a_leak_is_named(root, add_run):
    add_run(BASELINE, 1)
    add_run("nnUNetTrainer", 0, folds={0: CASES[::2], 1: CASES[1::2]})
    text, overall, differences = compared(root)
    assert (
        differences.empty and len(overall) == 2 and "different splits" in text and "Leak: the folds of nnU-Net" in text
    )


def test_a_fold_with_a_missing_prediction_is_left_out(root, add_run):
    (add_run(BASELINE, 1) / "fold_0/validation/case5.png").unlink()
    add_run("nnUNetTrainer", 1, folds={0: CASES[:11], 1: CASES[12:]})
    text, overall, _ = compared(root)
    assert overall["cases"].tolist() == [12, 12] and text.count("fold 0 lacks 1 predictions") == 1
    assert "Each of Baseline (2d) and nnU-Net (2d): fold 0 lacks" in text


def test_inventing_a_structure_loses_against_rightly_leaving_it_out(root, add_run):
    empty = np.zeros((48, 64), np.uint8)
    write_picture(root / f"nnUNet_preprocessed/{NAME}/gt_segmentations/case4.png", empty)
    add_run(BASELINE, 0, masks={"case4": empty})
    add_run(NETWORK, 0)
    _, overall, differences = compared(root)
    assert overall["invented"].tolist() == [0, 2] and differences["difference"].tolist() == pytest.approx([-1 / 24])


def test_without_groups_it_warns_and_takes_a_table(root, add_run):
    add_run(BASELINE, 1)
    (root / f"nnUNet_raw/{NAME}/cases.json").unlink()
    text, overall, _ = compared(root)
    assert "names no patients" in text and overall["groups"].tolist() == [24]
    (root / "cases.csv").write_text("Case;Patient\nother;9\n" + "".join(f"{c};{n // 4}\n" for n, c in enumerate(CASES)))
    assert compared(root, cases=root / "cases.csv")[1]["groups"].tolist() == [6]


def test_fold_all_alone_is_never_ranked(root, add_run):
    add_run(BASELINE, 0, folds={"all": CASES})
    with pytest.raises(InputError, match="only `nnunet-ext test` can score it"):
        compared(root)


def test_a_second_call_scores_only_the_files_that_changed(root, add_run, monkeypatch):
    folder, read = add_run(BASELINE, 0), []
    assert compared(root)[1]["dice"].tolist() == [1]
    score_files = case_scores.score_files
    monkeypatch.setattr(case_scores, "score_files", lambda *given: read.extend(given[1]) or score_files(*given))
    write_picture(folder / "fold_1/validation/case20.png", np.zeros((48, 64), np.uint8))
    assert compared(root)[1]["dice"].tolist() == pytest.approx([23 / 24]) and [path.name for path in read] == [
        "case20.png"
    ]


def test_the_report_replaces_only_an_earlier_report(root, add_run):
    add_run(BASELINE, 1)
    table = root / "out/cases.csv"
    table.parent.mkdir()
    table.write_text(content := "case,group\n" + "".join(f"{case},{n // 2}\n" for n, case in enumerate(CASES)))
    with pytest.raises(InputError, match=r"would replace 1 files.*cases\.csv"):
        compared(root, cases=table)
    assert snapshot(root / "out") == {table: content.encode()}
    compared(root, force=True)
    shutil.rmtree(root / "out/.nnunet_ext")  # as the first release left it
    for name in "metrics", "other_differences", "volumes":
        (root / f"out/{name}.csv").unlink()
    compared(root)
    (root / "out/tables.tex").write_text("my edits")
    with pytest.raises(InputError, match=r"tables\.tex"):
        compared(root)


def test_a_whole_fast_run_isnt_short_but_another_optimiser_is_named(root, add_run):
    def add_fast(trainer, optimizer):
        run = add_run(trainer, 1, "quick", epochs=4, recipe="fast")
        plans = load(run / "plans.json")
        plans["configurations"]["quick"]["nnunet_ext"]["epochs"] = 4
        write_json(run / "plans.json", plans)
        for fold in run.glob("fold_*"):
            write_json(fold / "debug.json", load(fold / "debug.json") | {"optimizer": f"{optimizer} ("})
            write_json(fold / "record.json", {} if trainer == "nnUNetTrainer" else {"initial_weights": "none"})

    add_fast(BASELINE, "Muon")
    add_fast(NETWORK, "Muon")
    text = compared(root)[0]
    assert "optimisers" not in text and "shorter" not in text and "XCCNetLite (quick)fast24" in text
    add_fast(NETWORK, "AdamW")
    add_fast("nnUNetTrainer", "SGD")
    text = compared(root)[0]
    assert "Muon for Baseline (quick); AdamW for XCCNetLite (quick)" in minded(root) and text.count("optimisers") == 1
    assert "Far shorter than their recipes: 1,000 of 250,000 steps for nnU-Net (quick)." in text
    assert pd.read_csv(root / "out/cost.csv")["recipe"].tolist() == ["fast", "default", "fast"]


def test_the_training_time_leaves_out_the_computers_sleep(root, add_run):
    folder = add_run(BASELINE, 1, epochs=3)
    write_log(folder / "fold_0", [600.0, 30000.0, 600.0])
    write_log(folder / "fold_1", [1800.0, 1800.0, 1800.0])
    compared(root)
    assert pd.read_csv(root / "out/cost.csv")["hours"].tolist() == [1.0]


def test_chosen_runs_and_folds_are_the_whole_comparison(root, add_run):
    add_run(BASELINE, 1)
    for seed in (1, 2):
        add_run(NETWORK, 0, f"2d_seed{seed}", folds={0: CASES[:12]}, seed=seed)
    add_run(NETWORK, 2, "trial", schedule="constant")
    text, overall, differences = compared(root, configurations="2d", folds=[0])
    assert overall["seeds"].to_dict() == {"Baseline (2d)": 1, "XCCNetLite (2d)": 2}
    assert overall["cases"].tolist() == [12, 12] and "unfinished" not in text
    assert differences["p_holm"].tolist() == differences["p"].tolist()
    assert "no result for fold 1" in compared(root, folds=[0, 1])[0]
    with pytest.raises(InputError, match="no result of trial"):
        command(f"compare 9 -o {root}/out -tr {BASELINE} -c 2d trial")
