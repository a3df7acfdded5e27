"""`test --on` rejects other scans of the subjects that a run has trained on."""

import shutil

import numpy as np
import pytest
from dicom_files import scan, series_tags, write_contours, write_series
from helpers import LITE, command, disc, load, photograph, read_volume, write_picture, write_volume

from nnunet_ext import compare, convert_dicom, convert_folder, run_test
from nnunet_ext._utils.storage import write_json
from nnunet_ext.errors import InputError
from nnunet_ext.experiments.seen_cases import seen_cases
from nnunet_ext.report import writing
from nnunet_ext.workspace.held_out import HeldOut
from nnunet_ext.workspace.runs import Run


def find_seen_cases(training_directory, test_directory):
    """Return the rejected cases of `test_directory` for a run whose fold 0 trained on all of `training_directory`."""
    run = Run(training_directory.name, LITE, "nnUNetPlans", "2d")
    run.folder.mkdir(parents=True)
    shutil.copy(training_directory / "dataset.json", run.folder)
    write_json(run.folder / "splits_final.json", [{"train": list(load(training_directory / "cases.json")), "val": []}])
    return sorted(seen_cases([HeldOut(run, (0,), test_directory.name, "Tr")], load(test_directory / "cases.json")))


def convert_series(root, dataset_id, patient_ids, table=None):
    for index, patient_id in enumerate(patient_ids):
        directory, tags = root / f"export{dataset_id}/{index}", series_tags(patient_id)
        write_series(directory, scan(10 * dataset_id + index), **tags)
        write_contours(directory / "structures", {"Heart": [(1, 2, 5, 8, 12)]}, tags)
    return convert_dicom(root / f"export{dataset_id}", dataset_id, cases=table).folder


def convert_images(root, dataset_id, names, header=None, groups=None):
    directory = root / f"source{dataset_id}"
    for index, name in enumerate(names):
        write_picture(directory / f"images/{name}.png", photograph(10 * dataset_id + index))
        write_picture(directory / f"masks/{name}.png", disc(index))
    table = None
    if header:
        table = directory / "cases.csv"
        table.write_text("\n".join(map(",".join, [("case", header), *zip(names, groups, strict=True)])))
    return convert_folder(directory / "images", directory / "masks", dataset_id, cases=table).folder


def remove_subject_keys(directory):
    """Reduce `cases.json` to the keys that earlier releases wrote."""
    records = load(directory / "cases.json")
    for record in records.values():
        record.pop("subject_id", None)
    write_json(directory / "cases.json", records)


@pytest.mark.parametrize("has_table", [False, True])
def test_the_same_dicom_patient_id_is_rejected(root, has_table):
    table = root / "cases.csv"
    table.write_text("case,group\n" + "".join(f"P{index},family{index}\n" for index in range(5)))
    training = convert_series(root, 1, [f"P{index}" for index in range(5)], table if has_table else None)
    tested = convert_series(root, 2, ["P3", "Q1", "Q2", "Q3", "Q4"])
    assert [name[:3] for name in find_seen_cases(training, tested)] == ["P3_"]


def test_the_patient_id_is_compared_when_a_table_of_paths_names_cases_and_groups(root):
    tested = convert_series(root, 2, ["P3", "Q1", "Q2", "Q3", "Q4"])
    rows = ["case,group,image,mask"]
    for index in range(5):
        tags = series_tags(f"P{index}")
        write_series(root / f"data/series{index}", scan(index), **tags)
        write_contours(root / f"data/mask{index}.dcm", {"Heart": [(1, 2, 5, 8, 12)]}, tags)
        rows.append(f"c{index},g{index},series{index},mask{index}.dcm")
    (root / "cases.csv").write_text("\n".join(rows))
    training = convert_folder(root / "data", root / "data", 1, cases=root / "cases.csv").folder
    assert [name[:3] for name in find_seen_cases(training, tested)] == ["P3_"]


@pytest.mark.parametrize("is_earlier_format", [False, True])
def test_the_same_table_patient_id_is_rejected(root, is_earlier_format):
    training = convert_images(root, 1, "abcde", "Patient ID", ["H01", "H02", "H03", "H04", "H05"])
    tested = convert_images(root, 2, "abcde", "Patient ID", ["H06", "H07", "h-2", "H08", "H09"])
    if is_earlier_format:
        remove_subject_keys(training)
        remove_subject_keys(tested)
    assert find_seen_cases(training, tested) == ["c"]


def test_the_same_patient_name_is_rejected_whatever_its_pseudonym(root):
    training = convert_images(root, 1, "abcde", "Patient Name", ["Ames", "Bode", "Cruz", "Diaz", "Eder"])
    tested = convert_images(root, 2, "abcde", "Patient Name", ["Funk", "Gray", "Holt", "Ibsen", "BODE"])
    assert find_seen_cases(training, tested) == ["e"]


@pytest.mark.parametrize(
    ("training_name", "test_name", "expected"),
    [("patient{}_frame01", "patient{}_followup", ["patient4_followup"]), ("case_{}", "case_{}", [])],
)
def test_file_names_identify_a_subject_only_with_a_keyword(root, training_name, test_name, expected):
    training = convert_images(root, 1, [training_name.format(index) for index in range(5)])
    tested = convert_images(root, 2, [test_name.format(index) for index in range(4, 9)])
    assert find_seen_cases(training, tested) == expected


def test_shared_subjects_are_rejected_skipped_or_declared_distinct(results, monkeypatch):
    monkeypatch.setattr(writing, "_save", lambda *_: ())
    training = results / "nnUNet_raw/Dataset001_ACDC"
    tested = training.with_name("Dataset007_Later")
    for name in ("later", "other"):
        for kind, suffix in ("images", "_0000"), ("labels", ""):
            volume = read_volume(training / f"{kind}Tr/patient001_frame01{suffix}.nii.gz")
            write_volume(
                tested / f"{kind}Tr/{name}{suffix}.nii.gz", np.roll(volume, ord(name[0]) % 5, 1), (1.5, 1.5, 10)
            )
    shutil.copy(training / "dataset.json", tested)
    write_json(tested / "cases.json", {"later": {"group": "patient001"}, "other": {"group": "patient900"}})

    with pytest.raises(InputError, match=r"distinct_subjects=True.*\n.*later has the subject id of .* patient001"):
        run_test(1, on=7, trainers=[LITE])
    assert set(run_test(1, on=7, trainers=[LITE], skip_seen=True)["case"]) == {"other"}
    assert set(run_test(1, on=7, trainers=[LITE], distinct_subjects=True)["case"]) == {"later", "other"}
    assert command(f"test 1 --on 7 -tr {LITE} --distinct-subjects") == 0
    assert "has the subject id" not in compare(1, results / "report").read_text()

    [record_file] = results.glob("nnUNet_results/*/*/test/*/*/test.json")  # as an earlier release wrote it
    write_json(record_file, {key: value for key, value in load(record_file).items() if key != "distinct_subjects"})
    assert "later has the subject id" in compare(1, results / "report").read_text()
