import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicom_files import ORIGIN, SPACING, edit, scan, series_tags, write_contours, write_series
from helpers import command, load, read_volume, restored, snapshot, write_volume

from nnunet_ext import convert_dicom, convert_folder, convert_published
from nnunet_ext.errors import InputError

# The left lung's second box is a hole. The oesophagus shares a voxel with the heart.
BOXES = {
    "Heart": [(1, 2, 5, 8, 12)],
    "Lung L": [(2, 1, 8, 1, 8), (2, 3, 4, 3, 5)],
    "Lung_R": [(2, 1, 3, 12, 14)],
    "SpinalCord": [(0, 9, 10, 7, 8)],
    "Esophagus": [(1, 5, 6, 12, 13)],
}


def expected_labels():
    expected = np.zeros((4, 12, 16), np.uint8)
    expected[1, 2:6, 8:13], expected[1, 5:7, 12:14], expected[0, 9:11, 7:9] = 3, 1, 2
    expected[2, 1:9, 1:9], expected[2, 3:5, 3:6], expected[2, 1:4, 12:15] = 4, 0, 5
    return expected


def write_patient(folder, patient, seed, boxes=BOXES, **tags):
    """Returns the tags of the series, and its files."""
    shared = series_tags(patient)
    files = write_series(folder / "x", scan(seed), **shared, **tags)
    write_contours(folder / "y/structures", boxes, shared)
    return shared, files


@pytest.fixture
def export(root):
    """Five patients, in folders that bear a name."""
    return [write_patient(root / f"export/Müller_Erika_{number}", f"P{number}", number) for number in range(5)]


def test_structures_are_chosen_and_merged_by_name(root, export):
    assert command(f"convert dicom {root}/export -d 1 --labels lung=Lung_L lung=Lung_R heart") == 0
    folder = root / "nnUNet_raw/Dataset001_Custom"
    description = load(folder / "dataset.json")
    assert description["labels"] == {"background": 0, "lung": 1, "heart": 2}
    assert description["channel_names"] == {"0": "CT"}
    expected = (expected_labels() >= 4).astype(int)
    expected[1, 2:6, 8:13] = 2
    assert np.array_equal(read_volume(next(folder.glob("labelsTr/P3_*"))), expected)
    assert np.array_equal(read_volume(next(folder.glob("imagesTr/P3_*"))), scan(3))


def test_no_name_of_a_patient_reaches_the_data_set(root, export):
    folder = convert_dicom(root / "export", 1).folder
    for path, content in snapshot(folder).items():
        assert "Erika" not in str(path) and b"Erika" not in (content or b"")


def test_the_series_of_one_patient_share_a_fold_and_those_without_masks_are_named(root, export):
    write_patient(root / "export/again", "P2", 10)
    write_series(root / "export/pet", scan(11), PatientID="P2", Modality="PT")
    conversion = convert_dicom(root / "export", 1)
    folds = [[name[:2] for name in fold["val"]] for fold in load(conversion.folder / "splits_final.json")]
    assert sorted(folds) == [["P0"], ["P1"], ["P2", "P2"], ["P3"], ["P4"]]
    assert "(PT series): left out, as no mask was drawn on it" in str(conversion)


def test_two_modalities_need_a_choice(root, export):
    write_patient(root / "export/mr", "P2", 10, Modality="MR")
    with pytest.raises(InputError, match="masks on CT and MR series"):
        convert_dicom(root / "export", 1)
    assert len(convert_dicom(root / "export", 1, modality="CT").dataset.cases) == 5


def test_several_files_of_one_series_add_up_unless_they_have_the_same_structure(root, export):
    write_contours(root / "export/more", {"GTV": [(3, 0, 0, 0, 0)], "heart": [(1, 1, 2, 1, 2)]}, export[0][0])
    with pytest.raises(InputError, match="of this series is in both"):
        convert_dicom(root / "export", 1, labels={"heart": "HEART"})
    folder = convert_dicom(root / "export", 1, labels={"cord": "SpinalCord", "tumour": ["GTV", "none"]}).folder
    assert np.bincount(read_volume(next(folder.glob("labelsTr/P0_*"))).ravel())[1:].tolist() == [4, 1]


@pytest.fixture
def download(root):
    names = [f"LCTSC-Train-S{n % 3 + 1}-00{n}" for n in range(5)]
    names += [f"LCTSC-Test-S{site}-{n}01" for site in (1, 2) for n in (1, 2)]
    files = [write_patient(root / f"source/{seed}", name, seed)[1] for seed, name in enumerate(names)]
    (root / "source/LICENSE").write_text("terms")
    return files


def test_lctsc_gives_hounsfield_units_and_exact_masks(root, download):
    folder = convert_published("lctsc", root / "source", 1).folder
    name = "LCTSC-Train-S1-000"
    assert np.array_equal(read_volume(folder / f"labelsTr/{name}.nii.gz"), expected_labels())
    assert np.array_equal(read_volume(folder / f"imagesTr/{name}_0000.nii.gz"), scan(0))
    labels = sitk.ReadImage(folder / f"labelsTr/{name}.nii.gz")
    assert (labels.GetOrigin(), labels.GetSpacing()) == (tuple(ORIGIN), tuple(SPACING))
    assert len(list(folder.glob("labelsTs/LCTSC-Test*"))) == 4


def test_lctsc_paper_split_halves_the_official_test_set(root, download):
    folder = convert_published("lctsc", root / "source", 1, split="paper").folder
    first = load(folder / "splits_final.json")[0]
    assert [name[:13] for name in first["val"]] == ["LCTSC-Test-S1", "LCTSC-Test-S2"]
    assert len(first["train"]) == 5 and len(list(folder.glob("labelsTs/*"))) == 2


def test_lctsc_problems_are_listed_together(root, download):
    download[0][1].unlink()
    (root / "source/1/y/structures").unlink()
    write_patient(root / "source/a", "LCTSC-Train-S1-010", 10, {"Heart": BOXES["Heart"]})
    write_patient(root / "source/b", "LCTSC-Train-S1-011", 11, {**BOXES, "Heart": [(9, 1, 2, 1, 2)]})
    (root / "source/broken.dcm").write_text("cut off")
    with pytest.raises(InputError) as refusal:
        convert_published("lctsc", root / "source", 1)
    causes = ("evenly spaced", "without a mask", "no structure 'Esophagus'", "on no slice", "broken.dcm: unreadable")
    for cause in causes:
        assert cause in str(refusal.value)


def test_a_table_names_patients(root, export):
    for number in (5, 6):
        write_patient(root / f"export/{number}", "007", number)
    (root / "cases.csv").write_text("case,split\n7,test\n")
    folder = convert_dicom(root / "export", 1, cases=root / "cases.csv").folder
    assert [path.name[:4] for path in folder.glob("labelsTs/*")] == ["007_"] * 2


def test_convert_folder_finds_dicom_masks_by_reference(root, export):
    (root / "masks").mkdir()
    for number in range(5):
        (root / f"export/Müller_Erika_{number}/y/structures").rename(root / f"masks/{4 - number}")
    conversion = convert_folder(root / "export", root / "masks", 1, labels={"cord": "SpinalCord"})
    assert conversion.dataset.modality == "CT" and conversion.pixels[1] == 5 * 4


@pytest.mark.parametrize("naming", ["Müller_Erika_{}_mask", "p{}", "in a table"])
def test_convert_folder_pairs_series_with_nifti_masks_and_keeps_no_name(root, export, naming):
    rows = ["image,mask"]
    for number in range(5):
        (root / f"export/Müller_Erika_{number}/y/structures").unlink()
        name = f"{naming.format(number)}{number if ' ' in naming else ''}.nii.gz"
        write_volume(root / "masks" / name, np.roll(expected_labels(), number), tuple(SPACING), tuple(ORIGIN))
        restored(root / "masks" / name, root / "masks" / name, "LAS")
        rows.append(f"Müller_Erika_{number},{name}")
    (root / "cases.csv").write_text("\n".join(rows), encoding="utf-8")
    table = root / "cases.csv" if naming == "in a table" else None
    folder = convert_folder(root / "export", root / "masks", 1, cases=table).folder
    assert np.array_equal(read_volume(next(folder.glob("labelsTr/P3_*"))), np.roll(expected_labels(), 3))
    assert np.array_equal(read_volume(next(folder.glob("imagesTr/P3_*"))), scan(3))
    assert sorted(case["group"] for case in load(folder / "cases.json").values()) == ["P0", "P1", "P2", "P3", "P4"]
    assert load(folder / "dataset.json")["channel_names"] == {"0": "CT"}
    assert not any(b"Erika" in (content or b"") for content in snapshot(folder).values())


def test_a_mask_whose_name_fits_two_series_is_refused(root):
    for seed in (0, 1):
        write_series(root / "images/a", scan(seed))
    write_volume(root / "masks/a.nii.gz", expected_labels(), tuple(SPACING), tuple(ORIGIN))
    with pytest.raises(InputError, match="its name fits 2 series"):
        convert_folder(root / "images", root / "masks", 1)


def test_convert_folder_draws_dicom_masks_on_nifti_images(root):
    for number in range(5):
        write_volume(root / f"images/{number}.nii.gz", scan(number), tuple(SPACING), tuple(ORIGIN))
        write_contours(root / f"masks/{number}.dcm", BOXES, series_tags())
    folder = convert_folder(root / "images", root / "masks", 1, labels={"lung": "Lung*"}).folder
    assert np.array_equal(read_volume(folder / "labelsTr/2.nii.gz"), expected_labels() >= 4)


def test_an_organ_that_is_listed_without_contours_is_not_background(root, export):
    write_contours(root / "export/Müller_Erika_2/y/structures", {**BOXES, "Heart": []}, export[2][0])
    with pytest.raises(InputError, match=r"Erika_2.*lists 'Heart' without contours"):
        convert_dicom(root / "export", 1)
    conversion = convert_dicom(root / "export", 1, labels={"heart": ["Heart", "none"]})
    assert conversion.pixels[1] == 4 * 20


def test_an_entry_that_no_patient_has_contours_for_is_no_class(root, export):
    write_contours(root / "export/Müller_Erika_2/y/structures", {"Unused": [], **BOXES}, export[2][0])
    assert list(convert_dicom(root / "export", 1).dataset.labels) == list(BOXES)


def test_an_edited_rtstruct_that_kept_its_uids_is_no_copy(root, export):
    draft = root / "export/Müller_Erika_2/y/structures"
    edit(shutil.copy(draft, root / "export/copy"), InstitutionName="archive")
    assert len(convert_dicom(root / "export", 1).dataset.cases) == 5
    edited = write_contours(root / "export/Müller_Erika_2/z", {"Heart_final": [(1, 1, 2, 1, 2)]}, export[2][0])
    original = pydicom.dcmread(draft)
    edit(edited, SOPInstanceUID=original.SOPInstanceUID, SeriesInstanceUID=original.SeriesInstanceUID)
    with pytest.raises(InputError, match="one SOPInstanceUID, but different contents"):
        convert_dicom(root / "export", 2, labels={"heart": "Heart*"})


@pytest.mark.parametrize("keywords", [[], ["PatientID"]], ids=["with PatientID", "without"])
def test_an_export_with_empty_uids_is_paired_by_directory(root, keywords):
    keywords = [*keywords, "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"]
    for index in range(5):
        tags = series_tags(f"P{index}") | dict.fromkeys(keywords, "")
        files = write_series(root / f"export/{index}/ct", scan(index), **tags)
        files.append(write_contours(root / f"export/{index}/rs", {"organ": [(1, 0, index, 0, 0)]}, tags))
        for path in files:
            edit(path, SOPInstanceUID="", SeriesInstanceUID="")
    directory = convert_dicom(root / "export", 1).folder
    paths = zip(sorted(directory.glob("imagesTr/*")), sorted(directory.glob("labelsTr/*")), strict=True)
    images_by_size = {read_volume(labels).sum(): read_volume(image) for image, labels in paths}
    assert all(np.array_equal(images_by_size[index + 1], scan(index)) for index in range(5))
