"""The table of `--cases`: test cases and folds under the names that people give them, and the paths of files."""

import shutil

import numpy as np
import openpyxl
import pytest
from helpers import command, disc, load, photograph, read_volume, write_picture, write_volume
from nnunetv2.experiment_planning.verify_dataset_integrity import verify_dataset_integrity

from nnunet_ext.errors import InputError


def convert(root, flags="", images="images", masks="masks"):
    command(f"convert folder {root}/{images} {root}/{masks} -d 1 {flags}")
    return next(root.glob("nnUNet_raw/Dataset001*"))


def folds(raw):
    return ["".join(fold["val"]) for fold in load(raw / "splits_final.json")]


def held_out(raw):
    return "".join(sorted(path.stem for path in raw.glob("labelsTs/*")))


class TestSplits:
    @pytest.fixture(autouse=True)
    def pictures(self, root):
        for number, name in enumerate("abcdefg"):
            write_picture(root / f"images/{name}.png", photograph(number))
            write_picture(root / f"masks/{name}.png", disc(number))

    def convert(self, root, header, cells, groups="abcdefg"):
        rows = [",".join(row) for row in zip("abcdefg", groups, cells.split("|"), strict=True)]
        (root / "cases.csv").write_text("\n".join([f"case,patient,{header}", *rows]))
        return convert(root, f"--cases {root}/cases.csv")

    @pytest.mark.parametrize(
        ("header", "cells"),
        [
            ("holdout", "no|no|no|no|no|no|yes"),
            ("Held out", "||||||x"),
            ("is_train", "1|1|1|1|1|1|0"),
            ("is_train", "1.0|1.0|TRUE|True|yes|x|0.0"),
            ("fold", "train|train|train|train|train|train|test"),
            ("test,#smoker", "0,1|0,0|0,1|0,0|0,0|0,0|1,0"),
        ],
    )
    def test_a_test_case_under_any_usual_header(self, root, header, cells):
        raw = self.convert(root, header, cells)
        assert held_out(raw) == "g" and sorted("".join(folds(raw))) == list("abcdef")

    @pytest.mark.parametrize(
        ("header", "cells"),
        [
            ("fold", "0|1|2|0|1|2|test"),
            ("Fold no.", "1.0|fold 2|3|01|2|3|Test"),
            ("kfold,split", "8,train|9,val|10,|8,|9,|10,|-1,test"),
        ],
    )
    def test_the_users_folds_are_used(self, root, header, cells):
        raw = self.convert(root, header, cells)
        assert folds(raw) == ["ad", "be", "cf"] and held_out(raw) == "g"
        assert load(raw / "splits_final.json")[0]["train"] == list("bcef")

    def test_the_users_validation_cases_are_fold_0(self, root):
        assert folds(self.convert(root, "split", "train|val|train|train|val|train|val"))[0] == "beg"

    @pytest.mark.parametrize(
        ("header", "cells", "message"),
        [
            ("extern", "0|0|0|0|0|0|1", "'extern' says yes or no"),
            ("cohort", "dev|dev|dev|dev|dev|dev|eval", "'cohort' seems to mark"),
            ("", "||||||test", "'' seems to mark"),
            ("fold,outer_fold", "0,0|1,0|0,0|1,1|0,1|1,1|0,1", "'outer_fold' seems to mark"),
            ("fold", "0|1|2|0|1|2|-1", "line 8: fold is '-1'"),
            ("fold", "0|1|2|0|1|2|", "line 8: fold is ''"),
            ("fold", "0|0|0|0|0|0|0", "one fold"),
            ("fold", "0|1|0|1|0|1|train", "a word for others"),
            ("holdout", "0|0|0|0|0|0|maybe", "'maybe'"),
        ],
    )
    def test_a_column_that_may_set_cases_aside_is_never_dropped(self, root, header, cells, message):
        with pytest.raises(InputError, match=message):
            self.convert(root, header, cells)

    def test_a_column_that_isnt_used_is_named(self, root, capsys):
        self.convert(root, "age,image_width,label", "|".join(f"{age},64,benign" for age in range(50, 57)))
        assert "for subgroups: 'age', 'image_width', 'label'" in capsys.readouterr().out

    def test_cases_beside_a_list_of_training_cases_arent_trained_on(self, root):
        (root / "cases.csv").write_text("case,split\n" + "".join(f"{name},train\n" for name in "abcdef"))
        with pytest.raises(InputError, match=r"g\.png: cases\.csv has no row for it, so its split is unknown"):
            convert(root, f"--cases {root}/cases.csv")

    def test_a_patient_in_two_folds_is_refused(self, root):
        with pytest.raises(InputError, match="'a' has both fold 0 and fold 1"):
            self.convert(root, "fold", "0|1|2|0|1|2|0", groups="aacdefg")

    def test_a_validation_case_that_repeats_a_training_image_leaves_fold_0(self, root):
        shutil.copy(root / "images/a.png", root / "images/g.png")
        validated = folds(self.convert(root, "split", "|||||val|val"))
        assert validated[0] == "f" and "ag" in validated

    def test_identical_images_in_two_folds_are_refused(self, root):
        shutil.copy(root / "images/a.png", root / "images/g.png")
        with pytest.raises(InputError, match=r"g\.png: has the pixels of 'a'"):
            self.convert(root, "fold", "0|1|2|0|1|2|1")

    def test_too_few_different_images_for_the_folds_are_refused(self, root):
        for name in "efg":
            shutil.copy(root / "images/a.png", root / f"images/{name}.png")
        with pytest.raises(InputError, match="Identical images count as one"):
            convert(root)

    def write_workbook(self, root, *pages):
        book = openpyxl.Workbook()
        book.active.append(["Notes, and no cases"])
        for rows in pages:
            page = book.create_sheet()
            for row in [["My study"], [], ["Case", "Patient ID", "Hold-out"], *rows]:
                page.append(row)
        book.save(root / "cases.xlsx")
        return f"--cases {root}/cases.xlsx"

    ROWS = tuple([name, max(number, 1.0), name == "g"] for number, name in enumerate("abcdefg"))

    def test_a_workbook(self, root):
        raw = convert(root, self.write_workbook(root, self.ROWS))
        assert held_out(raw) == "g" and sorted(folds(raw)) == ["ab", "c", "d", "e", "f"]

    @pytest.mark.parametrize(
        ("pages", "message"),
        [([ROWS[:6], ROWS[6:]], "has cases on the sheets"), ([[*ROWS[:6], ["g", 6, "=1>0"]]], "formula in C10")],
    )
    def test_a_workbook_that_could_lose_test_cases_is_refused(self, root, pages, message):
        with pytest.raises(InputError, match=message):
            convert(root, self.write_workbook(root, *pages))


def scan(seed):
    return photograph(seed, (2, 48, 64))


def mask(seed):
    return np.stack([disc(seed)] * 2).astype(np.uint8)


class TestPaths:
    @pytest.fixture(autouse=True)
    def nested(self, root):
        for number in range(6):
            write_volume(root / f"data/p{number}/anat/t1.nii.gz", scan(number))
            write_volume(root / f"data/p{number}/anat/t2.nrrd", scan(10 + number))
            write_volume(root / f"data/p{number}/final.nii.gz", mask(number))

    def convert(self, root, header, row, flags="", count=6):
        (root / "cases.csv").write_text("\n".join([header, *(row.format(n, root=root) for n in range(count))]))
        return convert(root, f"--cases {root}/cases.csv {flags}", "data", "data")

    @pytest.mark.parametrize(
        ("header", "row"),
        [
            ("image,mask", "p{0}/anat/t1.nii.gz,p{0}/final.nii.gz"),
            ("Image path;Segmentation", r"data\p{0}\anat\T1;.\p{0}\final"),
            ("case,file,label", "p{0},{root}/data/p{0}/anat/t1.nii.gz,{root}/data/p{0}/final.nii.gz"),
        ],
    )
    def test_files_anywhere_under_any_names(self, root, header, row):
        raw = self.convert(root, header, row)
        for number in range(6):
            assert np.array_equal(read_volume(raw / f"imagesTr/p{number}_0000.nii.gz"), scan(number))
            assert np.array_equal(read_volume(raw / f"labelsTr/p{number}.nii.gz"), mask(number))

    @pytest.mark.parametrize(("flags", "names"), [("", ["T2", "T1"]), ("--modality CT,PET", ["CT", "PET"])])
    def test_a_column_for_each_channel(self, root, flags, names):
        raw = self.convert(root, "image_T2,image T1,mask", "p{0}/anat/t2,p{0}/anat/t1,p{0}/final", flags)
        assert list(load(raw / "dataset.json")["channel_names"].values()) == names
        assert np.array_equal(read_volume(raw / "imagesTr/p3_0000.nii.gz"), scan(13))
        assert np.array_equal(read_volume(raw / "imagesTr/p3_0001.nii.gz"), scan(3))
        verify_dataset_integrity(str(raw), 1)

    def test_files_that_the_table_leaves_out_are_named(self, root, capsys):
        self.convert(root, "image_1,image_2,mask", "p{0}/anat/t1,p{0}/anat/t2,p{0}/final", count=5)
        assert "doesn't name 3 images, which are left out: p5" in capsys.readouterr().out

    @pytest.mark.parametrize(
        ("header", "row", "message"),
        [
            ("image,mask", "p{0}/t1.nii.gz,p{0}/final", r"line 2: 'p0/t1.nii.gz' doesn't exist.*Likewise 5 more"),
            ("image,mask", "p{0}/final,p{0}/final", "both the image and the mask"),
            ("group,image,T2,mask", "{0},p{0}/anat/t1,p{0}/anat/t2.nrrd,p{0}/final", "Call it `image_T2`"),
            ("case,image,mask", "p,p{0}/anat/t1,p{0}/final", "listed before"),
        ],
    )
    def test_a_mistake_is_named(self, root, header, row, message):
        with pytest.raises(InputError, match=message):
            self.convert(root, header, row)

    def test_channels_that_arent_registered_are_refused(self, root):
        write_volume(root / "data/p2/anat/t2.nrrd", scan(0), origin=(5, 2, 3))
        with pytest.raises(InputError, match=r"t2\.nrrd: has another geometry than t1"):
            self.convert(root, "image_1,image_2,mask", "p{0}/anat/t1,p{0}/anat/t2,p{0}/final")


class TestNnunetsNames:
    def write(self, root, channels):
        for number in range(6):
            for channel in range(channels):
                pixels = photograph(10 * channel + number, (48, 64))
                write_picture(root / f"images/c{number}_000{channel}.tif", np.float32(pixels) if number else pixels)
            write_picture(root / f"masks/c{number}.png", disc(number))

    @pytest.mark.parametrize("channels", [1, 3])
    def test_pair_without_a_table(self, root, channels):
        self.write(root, channels)
        (root / "cases.csv").write_text("case,split\nc5_0000.tif,test")
        raw = convert(root, f"--cases {root}/cases.csv")
        assert load(raw / "dataset.json")["files_per_case"] == channels and held_out(raw) == "c5"
        last = channels - 1
        assert np.array_equal(read_volume(raw / f"imagesTr/c0_000{last}.tif"), photograph(10 * last, (48, 64)))
        verify_dataset_integrity(str(raw), 1)

    @pytest.mark.parametrize(("missing", "message"), [(2, "has 2 channels, and others have 3"), (1, r"\[0, 2\]")])
    def test_a_missing_channel_is_refused(self, root, missing, message):
        self.write(root, 3)
        (root / f"images/c2_000{missing}.tif").unlink()
        with pytest.raises(InputError, match=message):
            convert(root)

    def test_frames_that_each_have_a_mask_are_cases(self, root):
        for number in range(5):
            write_picture(root / f"images/frame_000{number}.png", photograph(number))
            write_picture(root / f"masks/frame_000{number}.png", disc(number))
        assert load(convert(root) / "dataset.json")["numTraining"] == 5


def test_a_wrong_naming_scheme_gives_two_lines_and_the_way_out(root):
    for folder, prefix in ("images", "imgx"), ("masks", "imgy"):
        (root / folder).mkdir()
        for number in range(120):
            (root / folder / f"{prefix}{number}.jpg").touch()
    with pytest.raises(InputError) as error:
        convert(root)
    first, *lines = str(error.value).splitlines()
    assert "240 problems" in first and len(lines) == 2
    assert all("`image` and `mask`" in line and "Likewise 119 more, such as img" in line for line in lines)
