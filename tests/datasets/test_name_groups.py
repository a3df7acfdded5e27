"""Without a `group` column, file names that repeat a subject never span two folds."""

import pytest
from helpers import command, disc, load, photograph, write_picture

from nnunet_ext import convert_folder
from nnunet_ext.errors import InputError

SURNAMES = ("ames", "bode", "cruz", "diaz", "eder", "funk")


def write_cases(root, names):
    for index, name in enumerate(names):
        write_picture(root / f"images/{name}.png", photograph(index))
        write_picture(root / f"masks/{name}.png", disc(index))


def write_subjects(root, templates, subject_count=6):
    """Write an image per template and subject. Return each subject's case names."""
    subjects = [[text.format(index, SURNAMES[index]) for text in templates] for index in range(subject_count)]
    write_cases(root, [name for names in subjects for name in names])
    return sorted(map(sorted, subjects))


def convert_images(root, **options):
    return convert_folder(root / "images", root / "masks", 1, **options)


def read_group_members(root):
    """Return each group's case names, and assert that no fold divides a group."""
    [directory] = root.glob("nnUNet_raw/Dataset001*")
    members = {}
    for name, record in load(directory / "cases.json").items():
        members.setdefault(record["group"], set()).add(name)
    for fold in load(directory / "splits_final.json"):
        assert all(names <= set(fold["val"]) or names.isdisjoint(fold["val"]) for names in members.values())
    return sorted(map(sorted, members.values()))


@pytest.mark.parametrize(
    "templates",
    [
        ("patient{0:03d}_frame01", "patient{0:03d}_frame02"),
        ("ED_Patient{0:02d}", "ES_patient_{0}"),
        ("sub-C{0}_ses-1_T1w", "sub-C{0}_run-2_T1w"),
        ("video{0}_0001", "video{0}_0002"),
        ("case{0}_day1_slice_0001", "case{0}_day9_slice_0001"),
        ("P{0}", "P{0}_followup"),
        ("{1}_left", "{1}_right"),
    ],
)
def test_a_repeated_subject_is_one_group(root, templates):
    expected = write_subjects(root, templates)
    summary = str(convert_images(root))
    assert read_group_members(root) == expected and "names repeat a subject" in summary
    assert "its own group" not in summary


@pytest.mark.parametrize(
    "templates",
    [
        ("ISIC_000000{0}", "ISIC_000001{0}_downsampled"),
        ("frame_000{0}",),
        ("case_0{0}",),
        ("patient{0}_frame01",),
        ("liver_slice{0}",),
        ("BraTS20_Training_00{0}",),
        ("benign_00{0}", "malignant_00{0}"),
        ("BraTS19_2013_{0}_1", "BraTS19_TCIA01_10{0}_1", "BraTS19_CBICA_{1}_1"),
        ("1.2.840.{0}",),
        ("site1_00{0}", "site2_00{0}"),
        ("IMG_20200101_12000{0}", "IMG_20200102_12000{0}"),
        ("cju0qkwl35piu0{1}", "cju0roawvklrq0{1}"),
    ],
)
def test_independent_names_remain_separate_groups(root, templates):
    names = sorted(name for names in write_subjects(root, templates) for name in names)
    convert_images(root)
    assert read_group_members(root) == [[name] for name in names]


@pytest.mark.parametrize(
    "templates",
    [
        ("00{0}_1", "00{0}_2"),
        ("TCGA_CS_494{0}_19960909_11", "TCGA_CS_494{0}_19960909_12"),
        ("Image_0{0}L", "Image_0{0}R"),
        ("left_00{0}", "right_00{0}"),
        ("P{0}_T1_slice1", "P{0}_T2_slice1"),
        ("P{0}.1", "P{0}.2"),
        ("P{0}(1)", "P{0}(2)"),
        ("case{0}img1", "case{0}img2"),
        ("20200101_P{0}", "2021-03-04_P{0}"),
        ("{1}_01", "{1}_02"),
        ("patient_{1}_2020-01-03", "patient_{1}_2021-05-06"),
    ],
)
def test_an_ambiguous_prefix_needs_a_decision(root, templates):
    expected = write_subjects(root, templates)
    with pytest.raises(InputError, match=r'repeat a prefix.*group_by="prefix"'):
        convert_images(root)
    assert command(f"convert folder {root}/images {root}/masks -d 1 --group-by prefix") == 0
    assert read_group_members(root) == expected


def test_too_few_subjects_are_rejected_unless_the_images_are_declared_independent(root):
    write_subjects(root, [f"patient{{0}}_frame{index}" for index in range(3)], subject_count=2)
    with pytest.raises(InputError, match=r"'patient0' has patient0_frame0.*need 5 groups to train on, got 2"):
        convert_images(root)
    convert_images(root, group_by="case")
    assert len(read_group_members(root)) == 6


def test_a_split_column_must_not_divide_a_subject_but_a_group_column_overrides_the_names(root):
    names = [name for names in write_subjects(root, ("patient{0}_a", "patient{0}_b")) for name in names]
    (root / "cases.csv").write_text("case,split\npatient0_a,test\n")
    with pytest.raises(InputError, match="'patient0' has both test and train"):
        convert_images(root, cases=root / "cases.csv")
    (root / "cases.csv").write_text("case,group\n" + "".join(f"{name},{name}\n" for name in names))
    convert_images(root, cases=root / "cases.csv")
    assert len(read_group_members(root)) == 12


def test_a_directory_in_a_table_of_paths_names_the_subject(root):
    write_cases(root, [f"patient{index // 2}/scan{index}" for index in range(10)])
    rows = [f"patient{index // 2}/scan{index}.png" for index in range(10)]
    (root / "cases.csv").write_text("image,mask\n" + "".join(f"{row},{row}\n" for row in rows))
    convert_images(root, cases=root / "cases.csv")
    assert read_group_members(root) == [[f"scan{index}", f"scan{index + 1}"] for index in range(0, 10, 2)]


@pytest.mark.parametrize("template", ["P{0}/scan{1}", "north/100{0}/visit{1}/scan{1}"])
def test_many_directories_with_several_images_need_a_decision(root, template):
    paths = [template.format(index // 2, index) for index in range(10)]
    write_cases(root, paths)
    (root / "cases.csv").write_text("image,mask\n" + "".join(f"{path}.png,{path}.png\n" for path in paths))
    with pytest.raises(InputError, match="repeat a prefix or a directory"):
        convert_images(root, cases=root / "cases.csv")
    convert_images(root, cases=root / "cases.csv", group_by="prefix")
    assert read_group_members(root) == [[f"scan{index}", f"scan{index + 1}"] for index in range(0, 10, 2)]
