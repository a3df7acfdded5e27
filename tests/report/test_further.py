"""The other metrics, the subgroups and the volumes."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from drawn_results import BASELINE, CASES, NAME, NETWORK, Page, compared, drawn
from helpers import command, load, write_picture

from nnunet_ext._utils.storage import write_json
from nnunet_ext.errors import InputError
from nnunet_ext.report import writing
from nnunet_ext.report.tables import Table, latex_document

SAVE_FIGURE = writing._save
OWN, OTHER = "XCCNetLite (2d)", "Baseline (2d)"
COLUMN, HARD = "=kind_<i>%", "=<b>& hard $"


def with_a_far_speck(number):
    mask = drawn(number)
    mask[:4, :8] = 1
    return mask


def write_table(root, **columns):
    pd.DataFrame({"case": CASES, **columns}).to_csv(root / "table.csv", index=False)
    return root / "table.csv"


def test_a_verdict_names_the_metric_that_disagrees_and_either_may_decide(root, add_run):
    add_run(BASELINE, 1)
    add_run(NETWORK, 0, masks={case: with_a_far_speck(number) for number, case in enumerate(CASES)})
    text = compared(root)[0]
    assert f"{OWN} scores higher than" in text and "But its HD95 is worse" in text
    text, overall, differences = compared(root, metric="hd95")
    row = differences.loc[OWN]
    assert f"{OWN} scores worse than" in text and "its Dice is better" in text and row["folds_better"] == 0
    assert 1 < row["low"] < row["difference"] == pytest.approx(overall.loc[OWN, "hd95"] - overall.loc[OTHER, "hd95"])
    with pytest.raises(InputError, match="must be one of dice, hd95"):
        compared(root, metric="iou")


@pytest.mark.slow
def test_subgroups_metrics_and_volumes_equal_pandas_and_users_words_stay_text(root, add_run, monkeypatch):
    monkeypatch.setattr(writing, "_save", SAVE_FIGURE)
    add_run(BASELINE, 1)
    add_run(NETWORK, 0, masks={case: drawn(number, 3) for number, case in enumerate(CASES[:12])})
    table = write_table(root, **{COLUMN: [HARD] * 12 + ["Easy", "easy "] * 5 + ["", ""]})
    assert command(f"compare 9 -o {root}/out --cases {table} --by '{COLUMN}'") == 0
    page = Page(root / "out/report.html")
    assert f"Where {COLUMN} is {HARD}, Dice is worse than in the other cases: {OWN} 0." in page.text
    assert page.text.count(f"Where {COLUMN}") == 1 and not page.tags & {"b", "i"}

    def read(name):
        return pd.read_csv(root / f"out/{name}.csv")

    cases, subgroups = read("cases"), read("subgroups").set_index(["metric", "method", "value"])
    assert set(subgroups["column"]) == {f"'{COLUMN}"} and set(cases[f"'{COLUMN}"]) == {
        f"'{HARD}",
        "Easy",
        "(not given)",
    }
    metrics = read("metrics").dropna(subset="label").set_index(["metric", "method", "label"])
    for metric in "dice", "hd95", "assd", "nsd":
        by_case = cases.groupby(["method", f"'{COLUMN}", "case"])[metric].mean()
        for ours, grouped in (
            (subgroups, by_case.groupby(level=[0, 1])),
            (metrics, cases.groupby(["method", "label"])[metric]),
        ):
            figures = ours.loc[metric, ["cases", "mean", "median", "sd"]].sort_index()
            np.testing.assert_allclose(figures, grouped.agg(["size", "mean", "median", "std"]), atol=1e-9)
    errors = (cases["fp"] - cases["fn"]).groupby([cases["method"], cases["label"]])
    volumes = read("volumes").set_index(["method", "label"]).sort_index()
    np.testing.assert_allclose(volumes["bias"], errors.mean())
    np.testing.assert_allclose(volumes["high"], errors.mean() + 1.96 * errors.std())
    if shutil.which("pdflatex"):
        subprocess.run(
            ["pdflatex", "-halt-on-error", "-interaction=batchmode", "tables.tex"], cwd=root / "out", check=True
        )


def test_stored_columns_serve_too_and_an_unknown_one_names_those_that_exist(root, add_run):
    add_run(BASELINE, 1)
    path = root / f"nnUNet_raw/{NAME}/cases.json"
    records = load(path)
    for number, case in enumerate(CASES):
        records[case] |= {"stratum": "a", "columns": {"Phase": "ED" if number % 2 else "ES"}}
    write_json(path, records)
    compared(root, by=["phase", "stratum"])
    rows = pd.read_csv(root / "out/subgroups.csv").query("metric == 'dice'")
    assert rows[["value", "cases", "groups"]].to_numpy().tolist() == [["ED", 12, 12], ["ES", 12, 12], ["a", 24, 12]]
    with pytest.raises(InputError, match=r"No case has a column 'site'\. There are: phase, stratum"):
        compared(root, by="site")
    compared(root)
    assert not (root / "out/subgroups.csv").exists()


def test_a_long_table_goes_on_on_the_next_page():
    latex = latex_document([Table("Long", pd.DataFrame({"name": [f"row{number}" for number in range(80)]}))], [])
    assert latex.count("continued") == 2 and re.findall(r"row(\d+)", latex) == list(map(str, range(80)))


def test_a_users_table_beside_a_report_without_receipts_is_kept(root, add_run):
    add_run(BASELINE, 1)
    compared(root)
    shutil.rmtree(root / "out/.nnunet_ext")
    for name in "metrics", "other_differences":
        (root / f"out/{name}.csv").unlink()
    with pytest.raises(InputError, match=r"replace 1 files.*volumes\.csv"):
        compared(root)


def test_empty_cases_are_counted_apart_and_dont_flatter_a_bias(root, add_run):
    empty = dict.fromkeys(CASES[12:], np.zeros((48, 64), np.uint8))
    for case, mask in empty.items():
        write_picture(root / f"nnUNet_preprocessed/{NAME}/gt_segmentations/{case}.png", mask)
    add_run(BASELINE, 1, masks=empty)
    add_run(NETWORK, 1, masks=empty | dict.fromkeys(CASES[12:22], drawn(0)))
    text = compared(root, cases=write_table(root, set=["tumour"] * 12 + ["normal"] * 12), by="set")[0]
    assert "Where set is" not in text and "0 of 12" in text and "10 of 12" in text
    volumes = pd.read_csv(root / "out/volumes.csv")
    assert set(volumes["cases"]) == {12} and volumes.groupby("label")["bias"].nunique().eq(1).all()


def test_a_table_may_name_patients_and_what_it_lacks_is_said(root, add_run):
    add_run(BASELINE, 1)
    (root / "table.csv").write_text("case,site\n" + "".join(f"p{number},north\n" for number in range(11)))
    assert "2 of the 24 cases have no site" in compared(root, cases=root / "table.csv", by="site")[0]
    with pytest.raises(InputError, match="has no fold 7"):
        compared(root, folds=[0, 7])
    with pytest.raises(InputError, match="names the patient"):
        compared(root, cases=write_table(root, group=["DCM", "NOR"] * 12), by="group")
