"""`compare` knows the cases' groups, and what each fold trained on."""

import pandas as pd
import pytest
from drawn_results import BASELINE, CASES, NAME, NETWORK, compared, drawn
from helpers import load, write_picture

from nnunet_ext._utils.storage import write_json
from nnunet_ext.errors import InputError

HELD_OUT = [f"new{number}" for number in range(12)]
OTHER = "Dataset010_Other"


def add_test(root, run, dataset, cases=HELD_OUT):
    """What `test` of the first release left."""
    raw, folder = root / "nnUNet_raw" / dataset, run / "test" / dataset / "folds_0"
    raw.mkdir(exist_ok=True)
    write_json(raw / "dataset.json", load(run / "dataset.json"))
    for number, case in enumerate(cases):
        write_picture(raw / f"imagesTs/{case}_0000.png", 90 * drawn(number))
        write_picture(raw / f"labelsTs/{case}.png", drawn(number))
        write_picture(folder / f"{case}.png", drawn(number, 1))
    files = [f"{case}.png" for case in cases]
    write_json(folder / "test.json", {"format": 1, "folds": [0], "part": "Ts", "weights": ["0"], "files": files})


def write_table(root, groups):
    (root / "groups.csv").write_text("case,group\n" + "".join(f"{case},{group}\n" for case, group in groups.items()))
    return root / "groups.csv"


def in_pairs(cases, prefix):
    return {case: f"{prefix}{number // 2}" for number, case in enumerate(cases)}


def test_a_duplicated_picture_is_no_grouping(root, add_run):
    add_run(BASELINE, 1)
    records = {case: {"group": case} for case in CASES} | {"case5": {"group": "case4"}}
    write_json(root / f"nnUNet_raw/{NAME}/cases.json", records)
    assert "names no patients" in compared(root)[0]


def test_cases_that_were_added_by_hand_have_no_group(root, add_run):
    add_run(BASELINE, 1)
    write_json(root / f"nnUNet_raw/{NAME}/cases.json", {c: {"group": g} for c, g in in_pairs(CASES[:22], "p").items()})
    assert "for 2 of the cases" in compared(root)[0]


@pytest.mark.parametrize("stored_by", ["the run", "the data set"])
def test_a_fold_that_trained_on_its_validation_cases_is_left_out(root, add_run, stored_by):
    run = add_run(BASELINE, 1)
    splits_file = (run if stored_by == "the run" else root / "nnUNet_preprocessed" / NAME) / "splits_final.json"
    splits = [{"train": CASES[10:], "val": CASES[:12]}, {"train": CASES[:12], "val": CASES[12:]}]
    write_json(splits_file, splits)
    text, overall, _ = compared(root)
    assert "Leak: Baseline (2d): fold 0 trained on 2 of its" in text and overall["cases"].tolist() == [12]
    write_json(splits_file, [{**split, "train": CASES} for split in splits])
    with pytest.raises(InputError, match="fold 1 trained on 12 of its validation cases"):
        compared(root)


def test_a_patient_s_case_that_no_fold_uses_is_no_leak(root, add_run):
    run = add_run(BASELINE, 1, folds={0: CASES[:11]})
    write_json(run / "splits_final.json", [{"train": CASES[12:], "val": CASES[:11]}])
    assert "Leak" not in compared(root)[0]


@pytest.mark.parametrize("dataset", [NAME, OTHER])
@pytest.mark.slow
def test_the_table_groups_a_test_set_and_its_training_patients_are_left_out(root, add_run, dataset):
    for trainer in (BASELINE, NETWORK):
        add_test(root, add_run(trainer, 1), dataset)
    groups = in_pairs(CASES, "p") | in_pairs(HELD_OUT, "q")
    text, overall, _ = compared(root, cases=write_table(root, groups))
    assert overall["groups"].tolist() == [12, 12, 6, 6] and "Leak" not in text and "names no patients" not in text
    groups |= {"new0": "p11", "new1": "p11", "new2": "p0"}  # fold 0 validated on p0
    text, overall, _ = compared(root, cases=write_table(root, groups))
    assert "Leak: 2 of the 12 cases of Test on" in text and overall["cases"].tolist() == [24, 24, 10, 10]
    assert "new0" not in set(pd.read_csv(root / "out/cases.csv")["case"])


def test_a_moved_training_case_is_left_out_of_a_stored_test(root, add_run):
    add_test(root, add_run(BASELINE, 1), NAME, [*HELD_OUT, "case20"])
    text, overall, _ = compared(root)
    assert "such as case20" in text and overall["cases"].tolist() == [24, 12]


def test_a_table_lists_all_of_a_set_or_none(root, add_run):
    add_test(root, add_run(BASELINE, 1), OTHER)
    assert compared(root, cases=write_table(root, in_pairs(HELD_OUT, "q")))[1]["groups"].tolist() == [12, 6]
    assert f"{OTHER} names no patients" in compared(root, cases=write_table(root, in_pairs(CASES, "p")))[0]
    with pytest.raises(InputError, match=r"new11: groups\.csv has no row"):
        compared(root, cases=write_table(root, in_pairs(HELD_OUT[:11], "q")))
    with pytest.raises(InputError, match="gives no case its group"):
        compared(root, cases=write_table(root, {"stranger": 1}))


def test_another_data_set_s_namesakes_dont_get_the_training_cases_groups(root, add_run):
    add_test(root, add_run(BASELINE, 1), OTHER, CASES[12:])
    text, overall, _ = compared(root, cases=write_table(root, in_pairs(CASES, "p")))
    assert f"isn't applied to {OTHER}" in text and overall["groups"].tolist() == [12, 12]
