"""Each published data set, on a generated tree in the layout of its download."""

import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from helpers import command, disc, load, photograph, read_volume, write_picture, write_volume

from nnunet_ext.datasets.description import Case
from nnunet_ext.datasets.phantom import write_phantom
from nnunet_ext.datasets.sources import acdc, clinicdb, isic2017, ph2, segthor, synapse
from nnunet_ext.datasets.splits import hold_out, make_folds
from nnunet_ext.datasets.writer import write_dataset
from nnunet_ext.errors import InputError
from nnunet_ext.planning.configure import configure

VIDEO_STARTS = (
    "1 26 51 68 79 104 127 152 178 200 206 228 253 278 298 318 343 364 384 409 429 448 467 479 504 529 547 572 592"
)


def convert(source, path, split="cv", dataset_id=1):
    return write_dataset(source.describe(path, split), dataset_id).folder


def held_out(folder):
    return sorted(path.name.partition(".")[0] for path in folder.glob("labelsTs/*"))


def check_folds(folder, group_of):
    """Every training case is validated once, and no group is on two sides. Returns the folds."""
    folds = load(folder / "splits_final.json")
    training = sorted(path.name.partition(".")[0] for path in (folder / "labelsTr").iterdir())
    assert len(folds) == 5 and load(folder / "dataset.json")["numTraining"] == len(training)
    assert sorted(name for fold in folds for name in fold["val"]) == training
    for fold in folds:
        assert sorted(fold["train"] + fold["val"]) == training
        assert set(map(group_of, fold["train"])).isdisjoint(map(group_of, fold["val"]))
    assert set(map(group_of, training)).isdisjoint(map(group_of, held_out(folder)))
    return folds


def scan(seed):
    return np.random.default_rng(seed).integers(-1000, 1000, (2, 4, 14), dtype=np.int16)


def patient_of(name):
    return int(name[7:10])


@pytest.fixture(scope="module")
def acdc_download(tmp_path_factory):
    database = tmp_path_factory.mktemp("ACDC") / "database"
    write_phantom(database, patients=102, shape=(1, 12, 12))
    (database / "testing").mkdir()
    for number in (101, 102):
        shutil.move(database / f"training/patient{number}", database / "testing")
    (database / "training/patient001/patient001_4d.nii.gz").write_text("not a labelled frame")
    (database / "training/patient001/Info.cfg").write_bytes(b"\xef\xbb\xbfED: 1\r\nES: 9\r\nGroup: HCM\r\n")
    return database


@pytest.mark.slow
def test_acdc_keeps_patients_whole_and_balances_the_diagnoses(acdc_download):
    folder = convert(acdc, acdc_download.parent)
    records = load(folder / "cases.json")
    for fold in check_folds(folder, patient_of):
        assert list(Counter(records[name]["stratum"] for name in fold["val"]).values()) == [8] * 5
    assert set(map(patient_of, held_out(folder))) == {101, 102}
    assert records["patient007_frame09"] == {
        "columns": {"diagnosis": "MINF", "phase": "ES"},
        "group": "patient007",
        "stratum": "MINF",
        "role": "train",
        "image": "database/training/patient007/patient007_frame09.nii.gz",
        "mask": "database/training/patient007/patient007_frame09_gt.nii.gz",
    }
    inner = convert(acdc, acdc_download / "training", dataset_id=2)
    assert load(inner / "splits_final.json") == load(folder / "splits_final.json")


@pytest.mark.slow
def test_acdc_paper_split(acdc_download):
    folder = convert(acdc, acdc_download, "paper")
    first = check_folds(folder, patient_of)[0]
    assert set(map(patient_of, first["val"])) == {19, 21, 29, 33, 41, 50, 61, 71, 76, 80}
    assert (len(first["train"]), len(held_out(folder)), patient_of(held_out(folder)[-1])) == (140, 40, 95)


def test_acdc_with_files_missing(root):
    write_phantom(root / "source", patients=6, shape=(1, 12, 12))
    (root / "source/training/patient002/Info.cfg").unlink()
    for path in root.glob("source/training/patient003/*frame09*"):
        path.unlink()
    with pytest.raises(InputError, match=r"(?s)2 problems.*patient002/Info.cfg.*lacks patient003_frame09"):
        convert(acdc, root / "source")


def test_synapse_keeps_eight_organs(root):
    labels = np.broadcast_to(np.arange(14, dtype=np.uint8), (2, 4, 14))
    for number in (*range(1, 11), *range(21, 41)):
        write_volume(root / f"Abdomen/RawData/Training/img/img{number:04d}.nii.gz", scan(number))
        write_volume(root / f"Abdomen/RawData/Training/label/label{number:04d}.nii.gz", labels)
    write_volume(root / "Abdomen/RawData/Testing/img/img0061.nii.gz", scan(61))
    folder = convert(synapse, root / "Abdomen", "paper")
    check_folds(folder, str)
    assert [int(name[3:]) for name in held_out(folder)] == [1, 2, 3, 4, 8, 22, 25, 29, 32, 35, 36, 38]
    assert read_volume(folder / "labelsTr/img0005.nii.gz")[0, 0].tolist() == [0, 1, 2, 3, 4, 0, 6, 7, 8, 0, 0, 5, 0, 0]
    assert np.array_equal(read_volume(folder / "imagesTr/img0005_0000.nii.gz"), scan(5))
    description = load(folder / "dataset.json")
    assert (description["labels"]["pancreas"], description["channel_names"]) == (5, {"0": "CT"})
    assert held_out(convert(synapse, root / "Abdomen/RawData", dataset_id=2)) == []


@pytest.mark.parametrize("cut", [range(1, 7), [4]])
def test_synapse_labels_that_were_cut_to_eight_organs_are_refused(root, cut):
    for number in range(1, 7):
        labels = np.broadcast_to(np.arange(14, dtype=np.uint8) % (9 if number in cut else 14), (2, 4, 14))
        write_volume(root / f"Synapse/img{number:04d}.nii.gz", scan(number))
        write_volume(root / f"Synapse/label{number:04d}.nii.gz", labels)
    with pytest.raises(InputError, match="already cut to eight organs"):
        command(f"convert synapse {root}/Synapse -d 1")


def test_a_copy_that_lacks_a_published_class_is_refused(root):
    for number in range(1, 7):
        write_volume(root / f"SegTHOR/Patient_0{number}/Patient_0{number}.nii.gz", scan(number))
        write_volume(root / f"SegTHOR/Patient_0{number}/GT.nii.gz", np.uint8(scan(number) > 0))
    with pytest.raises(InputError, match="has heart, trachea, aorta, so they were renumbered"):
        command(f"convert segthor {root}/SegTHOR -d 1")


@pytest.mark.parametrize("source", [acdc, synapse])
@pytest.mark.parametrize("name", ["train_npz/case0005_slice000.npz", "test_vol_h5/case0001.npy.h5"])
def test_the_packs_that_circulate_are_refused(root, source, name):
    (root / "pack" / name).parent.mkdir(parents=True)
    (root / "pack" / name).touch()
    with pytest.raises(InputError, match=f"{name}.*original download"):
        convert(source, root / "pack")


@pytest.mark.slow
def test_segthor_paper_split_is_seeded_and_says_so(root):
    for number in range(1, 41):
        write_volume(root / f"source/train/Patient_{number:02d}/Patient_{number:02d}.nii.gz", scan(number))
        write_volume(root / f"source/train/Patient_{number:02d}/GT.nii.gz", (scan(0) % 5).astype(np.float32))
    write_volume(root / "source/test/Patient_41.nii.gz", scan(41))
    conversion = write_dataset(segthor.describe(root / "source", "paper"), 1)
    check_folds(conversion.folder, str)
    assert len(held_out(conversion.folder)) == 8 and "seeded split" in str(conversion)
    assert held_out(convert(segthor, root / "source/train", "paper", 2)) == held_out(conversion.folder)
    assert np.array_equal(read_volume(next(conversion.folder.glob("labelsTs/*"))), scan(0) % 5)


def test_isic_official_sets(root):
    for number, part in enumerate(["Training"] * 6 + ["Validation"] * 2 + ["Test_v2"] * 3):
        name = f"ISIC_{number:07d}"
        write_picture(root / f"source/ISIC-2017_{part}_Data/{name}.jpg", photograph(number))
        write_picture(root / f"source/ISIC-2017_{part}_Data/{name}_superpixels.png", photograph(0))
        write_picture(root / f"source/ISIC-2017_{part}_Part1_GroundTruth/{name}_segmentation.png", disc(number))
    (root / "source/ISIC-2017_Training_Data/ISIC-2017_Training_Data_metadata.csv").touch()
    conversion = write_dataset(isic2017.describe(root / "source", "cv"), 1)
    check_folds(conversion.folder, str)
    assert held_out(conversion.folder) == ["ISIC_0000008", "ISIC_0000009", "ISIC_0000010"]
    fast, _, _, full_length, _ = conversion.next_commands()
    assert "--recipe fast" in fast and "--size 256" in full_length
    assert check_folds(convert(isic2017, root / "source", "paper", 2), str)[0]["val"] == [
        "ISIC_0000006",
        "ISIC_0000007",
    ]


def test_ph2_is_for_testing_only(root):
    for number, mask in {2: disc(), 3: np.dstack([disc().astype(np.uint8) * 255] * 3)}.items():
        name = f"IMD{number:03d}"
        case = root / "PH2Dataset/PH2 Dataset images" / name
        write_picture(case / f"{name}_Dermoscopic_Image/{name}.bmp", photograph(number))
        write_picture(case / f"{name}_lesion/{name}_lesion.bmp", mask)
        write_picture(case / f"{name}_lesion/{name}_lesion.jpg", photograph(9))
        write_picture(case / f"{name}_roi/{name}_R1_Label4.bmp", ~disc())
    folder = convert(ph2, root / "PH2Dataset")
    assert held_out(folder) == ["IMD002", "IMD003"] and not (folder / "splits_final.json").exists()
    assert all(np.array_equal(PIL.Image.open(path), disc()) for path in (folder / "labelsTs").iterdir())
    with pytest.raises(InputError, match="only test cases"):
        configure(1, "2d")


@pytest.mark.parametrize(("split", "test_frames"), [("cv", 0), ("paper", 110)])
@pytest.mark.slow
def test_clinicdb_keeps_videos_whole_and_reads_the_mistagged_tiffs(root, split, test_frames):
    for name in ("Original", "Ground Truth"):
        (root / "CVC" / name).mkdir(parents=True)
    mask = np.uint8([[0, 23, 127, 128, 255]] * 4)
    for frame in range(1, 613):
        options = {"photometric": "minisblack", "planarconfig": "contig"}
        tifffile.imwrite(root / f"CVC/Original/{frame}.tif", photograph(frame, (4, 5, 3)), **options)
        tifffile.imwrite(root / f"CVC/Ground Truth/{frame}.tif", mask)
    folder = convert(clinicdb, root / "CVC", split)
    folds = check_folds(folder, lambda name: sum(int(start) <= int(name) for start in VIDEO_STARTS.split()))
    assert len(held_out(folder)) == test_frames
    name = folds[0]["val"][0]
    assert np.array_equal(PIL.Image.open(folder / f"imagesTr/{name}_0000.png"), photograph(int(name), (4, 5, 3)))
    assert np.array(PIL.Image.open(folder / f"labelsTr/{name}.png"))[0].tolist() == [0, 0, 0, 1, 1]


def test_a_wrong_folder_is_told_what_was_expected(root):
    with pytest.raises(InputError, match=r"holds no case.*Original/1\.tif"):
        convert(clinicdb, root)
    with pytest.raises(InputError, match="isn't a folder"):
        convert(clinicdb, root / "CVC.zip")


def test_no_split_divides_a_group_or_depends_on_the_order_of_the_cases():
    generator = random.Random(0)
    for _ in range(100):
        sizes = [generator.randint(1, 9) for _ in range(generator.randint(12, 30))]
        cases = [
            Case(f"{g}-{n}", Path(), Path(), str(g), str(g % 2)) for g, size in enumerate(sizes) for n in range(size)
        ]
        cases = hold_out(cases, 0.2, "test")
        assert len({(case.group, case.role) for case in cases}) == len(sizes)
        folds = make_folds(cases)
        assert make_folds(generator.sample(cases, len(cases))) == folds
        for fold in folds:
            train, validation = ({name.split("-")[0] for name in fold[side]} for side in ("train", "val"))
            assert validation and train.isdisjoint(validation)
