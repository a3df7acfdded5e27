"""Case tables that must not put a test case into training, garble text or store a patient's name."""

import shutil
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import openpyxl
import pytest
from dicom_files import scan, series_tags, write_contours, write_series
from helpers import disc, load, photograph, snapshot, write_picture
from openpyxl.styles import Font
from openpyxl.worksheet.cell_range import CellRange

from nnunet_ext import convert_dicom, convert_folder
from nnunet_ext.comparison.groups import read_groups
from nnunet_ext.datasets import writer
from nnunet_ext.errors import InputError

CASES = [f"c{index}" for index in range(8)]
PATIENTS = [f"P{index}" for index in range(8)]
SPLITS = ["train"] * 6 + ["test"] * 2
FULL_NAMES = ["Erika Quast", "ERIKA  QUAST", "Ivo Zwick", "Ola Yates", "Uwe Xander", "Ida Wolter", "Li Vu", "Bo Ueda"]


@pytest.fixture(autouse=True)
def write_images(root):
    for index, case in enumerate(CASES):
        write_picture(root / f"images/{case}.png", photograph(index))
        write_picture(root / f"masks/{case}.png", disc(index))


def build_rows(columns):
    return [["case", *columns], *map(list, zip(CASES, *columns.values(), strict=True))]


def write_csv(root, columns, encoding="utf-8"):
    (root / "cases.csv").write_text("\n".join(map(";".join, build_rows(columns))), encoding=encoding)
    return root / "cases.csv"


def build_workbook(columns, other_sheets=None):
    workbook = openpyxl.Workbook()
    for row in build_rows(columns):
        workbook.active.append(row)
    for title, rows in (other_sheets or {}).items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


def convert_table(root, table):
    """Return the records of `cases.json`. `table` is a path or a workbook."""
    if isinstance(table, openpyxl.Workbook):
        table.save(root / "cases.xlsx")
        table = root / "cases.xlsx"
    return load(convert_folder(root / "images", root / "masks", 1, cases=table).folder / "cases.json")


def get_values(records, key):
    return [records[case][key] for case in CASES]


def test_merged_cells_apply_to_every_row_of_their_range(root):
    workbook = build_workbook({"patient": PATIENTS, "split": SPLITS})
    for cell_range in ("C2:C7", "C8:C9", "B2:B3"):
        workbook.active.merge_cells(cell_range)
    records = convert_table(root, workbook)
    assert get_values(records, "role") == SPLITS and get_values(records, "group")[:3] == ["p0", "p0", "p2"]


@pytest.mark.parametrize(("header", "cells"), [("split", "train;;;;;;test;"), ("holdout", "no;;;;;;yes;")])
def test_merged_cells_saved_as_csv_are_rejected(root, header, cells):
    with pytest.raises(InputError, match=f"line 3: '{header}' is empty"):
        convert_table(root, write_csv(root, {header: cells.split(";")}))


@pytest.mark.parametrize("labels", [("Training set", "Test set"), ("train_data", "Hold-out cohort"), ("Tr", "Ts")])
def test_split_values_may_have_a_noun(root, labels):
    table = write_csv(root, {"split": [labels[split == "test"] for split in SPLITS]})
    assert get_values(convert_table(root, table), "role") == SPLITS


@pytest.mark.parametrize(
    "labels",
    [("Training set", "Test set"), ("Derivation", "External validation cohort"), ("Trainingsdaten", "Testdaten")],
)
def test_split_values_under_an_unknown_header_are_rejected(root, labels):
    table = write_csv(root, {"patient": PATIENTS, "cohort": [labels[split == "test"] for split in SPLITS]})
    with pytest.raises(InputError, match="'cohort' seems to mark test cases"):
        convert_table(root, table)


def test_clinical_terms_are_not_split_values(root):
    findings = ["stress test", "external carotid", "skin fold", "ankle strain"] * 2
    records = convert_table(root, write_csv(root, {"patient": PATIENTS, "finding": findings}))
    assert [columns["finding"] for columns in get_values(records, "columns")] == findings


@pytest.mark.parametrize(
    ("title", "rows"),
    [
        ("test", [["case"], ["c6"], ["c7"]]),
        ("Sheet2", [["c6.png"], ["c7.png"]]),
        ("Later", [["patient"], ["P6"], ["P7"]]),
        ("Sheet2", [list(row) for row in zip(PATIENTS, SPLITS, strict=True)]),
    ],
)
def test_another_sheet_that_lists_test_cases_is_rejected(root, title, rows):
    with pytest.raises(InputError, match=f"the sheet '{title}' seems to list test cases"):
        convert_table(root, build_workbook({"patient": PATIENTS}, {title: rows}))


def test_notes_and_ignored_sheets_are_accepted(root):
    other_sheets = {
        "Legend": [["split", "train or test"]],
        "Ages": [[patient, 60] for patient in PATIENTS],
        "#test": [["case", "patient"], ["c0", "P0"]],
    }
    records = convert_table(root, build_workbook({"patient": PATIENTS, "split": SPLITS}, other_sheets))
    assert get_values(records, "role") == SPLITS


def test_paths_in_a_test_directory_need_a_split_column(root):
    rows = ["image,mask"]
    for case, split in zip(CASES, SPLITS, strict=True):
        (root / "images" / split).mkdir(exist_ok=True)
        shutil.move(root / f"images/{case}.png", root / "images" / split)
        rows.append(f"{split}/{case}.png,{case}.png")
    (root / "cases.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match="both 'train' and 'test', but no `split` column"):
        convert_table(root, root / "cases.csv")


@pytest.mark.parametrize("spellings", [("P-01", "p01"), ("1001", "1 001"), ("\uff11\uff12", "12")])
def test_two_spellings_of_a_patient_are_one_group(root, spellings):
    groups = get_values(convert_table(root, write_csv(root, {"patient": [*spellings, *PATIENTS[2:]]})), "group")
    assert groups[0] == groups[1] and len(set(groups)) == 7


@pytest.mark.parametrize(("cell", "message"), [("#N/A", "has no group"), ("nan", "has no group"), ("1.2E+11", "round")])
def test_a_lost_patient_id_is_rejected(root, cell, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        convert_table(root, write_csv(root, {"patient": [cell, *PATIENTS[1:]]}))


@pytest.mark.parametrize(
    ("header", "names"),
    [("Patient Name", FULL_NAMES), ("group", FULL_NAMES), ("Patient", [name.split()[1] for name in FULL_NAMES])],
)
def test_names_group_the_cases_but_are_not_stored(root, header, names):
    table = write_csv(root, {header: names})
    expected = [f"table-row-{line}" for line in (2, 2, 4, 5, 6, 7, 8, 9)]
    assert get_values(convert_table(root, table), "group") == expected
    assert not any(b"quast" in (content or b"").lower() for content in snapshot(root / "nnUNet_raw").values())
    assert list(read_groups(table, CASES)[0].values()) == expected  # as in `compare --cases`


def test_the_patient_id_is_preferred_to_the_name(root):
    records = convert_table(root, write_csv(root, {"Patient Name": FULL_NAMES, "Patient ID": PATIENTS}))
    assert get_values(records, "group") == [patient.lower() for patient in PATIENTS] and "Quast" not in str(records)


def test_names_do_not_become_case_names(root):
    rows = [f"{name} {'abcdefgh'[index]},c{index}.png,c{index}.png" for index, name in enumerate(FULL_NAMES)]
    (root / "cases.csv").write_text("\n".join(["Name,image,mask", *rows]))
    with pytest.raises(InputError, match="'Name' seems to contain people's names"):
        convert_table(root, root / "cases.csv")


@pytest.mark.parametrize(("encoding", "text"), [("cp1251", "опухоль"), ("shift_jis", "良性"), ("cp1252", "Größe")])
def test_a_legacy_code_page_is_rejected_and_utf_8_is_read(root, encoding, text):
    columns = {"patient": PATIENTS, "finding": [text] * 8}
    with pytest.raises(InputError, match=r"encoding isn't UTF-8.*CSV UTF-8"):
        convert_table(root, write_csv(root, columns, encoding))
    assert convert_table(root, write_csv(root, columns))["c0"]["columns"] == {"finding": text}


def test_a_formula_without_a_result_is_rejected_next_to_one_with_a_result(root):
    build_workbook({"split": ["train"] * 6 + ["=A1", "=A2"]}).save(root / "saved.xlsx")
    with zipfile.ZipFile(root / "saved.xlsx") as source, zipfile.ZipFile(root / "cases.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b'"B8"><f>A1</f>', b'"B8" t="str"><f>A1</f><v>test</v>'))
    with pytest.raises(InputError, match="formula in B9 has no result"):
        convert_table(root, root / "cases.xlsx")


def test_memory_does_not_depend_on_distant_formatted_or_merged_cells(root):
    workbook = build_workbook({"patient": PATIENTS, "split": SPLITS})
    workbook.active["C100000"].font = Font(bold=True)
    workbook.active.merged_cells.ranges.add(CellRange("D1:D100000"))
    workbook.save(root / "cases.xlsx")
    tracemalloc.start()
    try:
        groups, problems = read_groups(root / "cases.xlsx", CASES)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(groups) == 8 and not problems and peak_bytes < 10e6


def test_too_many_cells_are_rejected(root):
    (root / "cases.csv").write_text("case,split" + "," * 10_000 + "\n" + "c0,test\n" * 501)
    with pytest.raises(InputError, match="limit of 5,000,000 cells"):
        convert_table(root, root / "cases.csv")


def test_a_workbook_is_rejected_by_its_uncompressed_size(root):
    build_workbook({"split": SPLITS}).save(root / "cases.xlsx")
    with zipfile.ZipFile(root / "cases.xlsx", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet9.xml", bytes(101_000_000))
    with pytest.raises(InputError, match=r"101 MB .* limit of 100 MB"):
        convert_table(root, root / "cases.xlsx")


@pytest.mark.parametrize("names", [("First", "Second"), ("Same", "Same")])
def test_only_one_of_two_simultaneous_conversions_gets_the_id(root, monkeypatch, names):
    barrier = Barrier(2, timeout=60)
    monkeypatch.setattr(writer, "write_preview", lambda *_: barrier.wait())  # the last step before the rename
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(convert_folder, root / "images", root / "masks", 1, name=name) for name in names]
    [error] = filter(None, (future.exception() for future in futures))
    assert isinstance(error, InputError) and "id 1" in str(error)
    assert len(list((root / "nnUNet_raw").iterdir())) == 1


@pytest.mark.parametrize("header", ["case", "PatientID"])
def test_dicom_series_need_no_group_column(root, header):
    for index in range(5):
        tags = series_tags(f"P{index}")
        write_series(root / f"export/{index}", scan(index), **tags)
        write_contours(root / f"export/{index}/structures", {"Heart": [(1, 2, 5, 8, 12)]}, tags)
    (root / "cases.csv").write_text(f"{header},site\n" + "".join(f"P{index},Bern\n" for index in range(5)))
    records = load(convert_dicom(root / "export", 1, cases=root / "cases.csv").folder / "cases.json")
    expected = {f"P{index}": {"site": "Bern"} for index in range(5)}
    assert {record["group"]: record["columns"] for record in records.values()} == expected


def test_the_word_order_of_a_name_does_not_divide_its_group(root):
    records = convert_table(root, write_csv(root, {"Patient Name": ["Quast, Erika", *FULL_NAMES[1:]]}))
    assert records["c0"]["group"] == records["c1"]["group"] != records["c2"]["group"]


@pytest.mark.parametrize(
    ("header", "template"), [("patient_id", "{1}"), ("patient", "{0} {1} 1950"), ("group", "{1}, {0} (03.04.1950)")]
)
def test_surnames_and_names_with_a_date_of_birth_are_not_stored(root, header, template):
    records = convert_table(root, write_csv(root, {header: [template.format(*name.split()) for name in FULL_NAMES]}))
    assert "quast" not in str(records).lower() and len(set(get_values(records, "group"))) == 7


@pytest.mark.parametrize("remark", ["held out for testing", "belongs to the test set"])
def test_a_remark_that_marks_test_cases_is_rejected(root, remark):
    with pytest.raises(InputError, match="'remark' seems to mark test cases"):
        convert_table(root, write_csv(root, {"group": PATIENTS, "remark": [""] * 6 + [remark] * 2}))


def test_a_sheet_that_lists_cases_in_one_cell_is_rejected(root):
    with pytest.raises(InputError, match="'Notes' seems to list test cases"):
        convert_table(root, build_workbook({"group": PATIENTS}, {"Notes": [["Keep aside:", "c6, c7"]]}))
