"""`compare --by` with numbered images and numbered patients."""

from types import SimpleNamespace

import drawn_results
import pandas as pd
import pytest
from drawn_results import BASELINE, NAME, compared
from helpers import load

from nnunet_ext._utils.storage import write_json
from nnunet_ext.comparison import columns
from nnunet_ext.errors import InputError
from nnunet_ext.workspace.runs import Run

PATIENT_BY_CASE = {f"{index + 1:03d}": str(12 - index // 2) for index in range(24)}
"""The images 001 and 002 are of patient 12, and the images 023 and 024 of patient 1."""


@pytest.fixture
def numbered_cases():
    original_cases = list(drawn_results.CASES)
    drawn_results.CASES[:] = PATIENT_BY_CASE  # in place, since conftest has imported this list
    yield
    drawn_results.CASES[:] = original_cases


@pytest.fixture
def read_diagnoses(numbered_cases, root, add_run):
    """Return a function that compares with a table, in which the key k has the diagnosis dk."""
    records = {case: {"group": patient} for case, patient in PATIENT_BY_CASE.items()}
    write_json(root / f"nnUNet_raw/{NAME}/cases.json", records)
    add_run(BASELINE, 1)

    def read(header, keys, **options):
        (root / "table.csv").write_text(f"{header},diagnosis\n" + "".join(f"{key},d{key}\n" for key in keys))
        compared(root, cases=root / "table.csv", by="diagnosis", **options)
        return pd.read_csv(root / "out/cases.csv", dtype=str).groupby("case")["diagnosis"].first().to_dict()

    return read


def test_keys_that_fit_both_cases_and_patients_are_rejected(read_diagnoses):
    for options in {}, {"folds": [0]}:
        with pytest.raises(
            InputError, match=r"line 2: '1' is both the id of a patient and .* Rename the column 'case'"
        ):
            read_diagnoses("case", range(1, 13), **options)


def test_the_header_patient_identifies_patients(read_diagnoses):
    expected = {case: f"d{patient}" for case, patient in PATIENT_BY_CASE.items()}
    assert read_diagnoses("Patient ID", range(1, 13)) == expected


def test_an_unlisted_image_does_not_get_the_row_with_its_patients_number(read_diagnoses):
    expected = dict.fromkeys(PATIENT_BY_CASE, "(not given)") | {"001": "d1", "002": "d2"}
    assert read_diagnoses("image", [1, 2]) == expected


def test_a_table_of_all_cases_needs_no_other_header(read_diagnoses):
    assert read_diagnoses("case", range(1, 25)) == {case: f"d{int(case)}" for case in PATIENT_BY_CASE}


def test_a_table_of_all_patients_needs_no_other_header_if_one_is_no_case(root, read_diagnoses):
    patient_by_case = PATIENT_BY_CASE | {"001": "99", "002": "99"}
    records = {case: {"group": patient} for case, patient in patient_by_case.items()}
    write_json(root / f"nnUNet_raw/{NAME}/cases.json", records)
    expected = {case: f"d{patient}" for case, patient in patient_by_case.items()}
    assert read_diagnoses("case", [*range(1, 12), 99]) == expected


def find_diagnoses(root, dataset, cases, table_text):
    """Return the diagnoses that a table gives the `cases` of `dataset`, without scoring any mask."""
    from nnunet_ext.comparison.subgroup_table import SubgroupTable

    (root / "table.csv").write_text(table_text)
    run = Run(NAME, BASELINE, "nnUNetPlans", "2d")
    predictions = [SimpleNamespace(case=case, run=run) for case in cases]
    case_set = SimpleNamespace(title="set", dataset=dataset, predictions=predictions)
    table = SubgroupTable(root / "table.csv")
    return columns.subgroup_columns([case_set], ["diagnosis"], table)["set"]["diagnosis"].tolist()


def test_the_training_patients_rows_are_not_applied_to_another_data_set(root, read_diagnoses):
    records = {case: {"group": group, "columns": {"diagnosis": "stored"}} for case, group in [("x", "1"), ("y", "99")]}
    (root / "nnUNet_raw/Dataset010_External").mkdir()
    write_json(root / "nnUNet_raw/Dataset010_External/cases.json", records)
    assert find_diagnoses(root, "Dataset010_External", "xy", "patient,diagnosis\n1,a\n") == ["stored", "stored"]
    assert find_diagnoses(root, "Dataset010_External", "xy", "patient,diagnosis\n99,b\n") == ["stored", "b"]


def test_patients_who_share_a_group_keep_their_own_rows(root, read_diagnoses):
    path = root / f"nnUNet_raw/{NAME}/cases.json"
    write_json(path, load(path) | {"003": {"group": "12", "subject_id": "11"}})
    assert find_diagnoses(root, NAME, ["001", "003"], "patient,diagnosis\n11,a\n12,b\n") == ["b", "a"]
