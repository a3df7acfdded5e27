"""Files as people have them give the result of clean ones, or a message that names the file and the cause."""

import gzip
import shutil
import struct
import unicodedata
import zlib

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile
from helpers import disc, load, photograph, read_volume, run, snapshot, write_picture, write_volume
from nnunetv2.imageio.natural_image_reader_writer import NaturalImage2DIO
from nnunetv2.utilities.utils import get_filenames_of_train_images_and_targets
from PIL import ImageOps

from nnunet_ext.datasets import writer
from nnunet_ext.datasets.sources import folder
from nnunet_ext.errors import InputError
from nnunet_ext.imaging.io import read_image


def convert(root, dataset_id=1, **options):
    return writer.write_dataset(folder.describe(root / "images", root / "masks", **options), dataset_id).folder


def as_nnunet_reads(raw):
    cases = get_filenames_of_train_images_and_targets(str(raw))
    read = NaturalImage2DIO().read_images
    return {name: (read(case["images"])[0][:, 0], read([case["label"]])[0][0, 0]) for name, case in cases.items()}


@pytest.fixture
def clean(root):
    for number in range(6):
        write_picture(root / f"images/case{number}.png", photograph(number))
        write_picture(root / f"masks/case{number}.png", disc(number).astype(np.uint8))
    return root


@pytest.fixture
def volumes(root):
    for number in range(6):
        write_volume(root / f"images/case{number}.nii.gz", photograph(number, (3, 48, 64)).astype(np.int16) - 100)
        write_volume(root / f"masks/case{number}.nii.gz", np.stack([disc(number)] * 3).astype(np.uint8))
    return root


def test_names_as_people_give_them(root):
    names = {
        "Über Bild 1.PNG": unicodedata.normalize("NFD", "Über Bild 1_mask.png"),
        "ISIC_0001.TIF": "isic_0001_segmentation.PNG",
        "ISIC_0002.Tiff": "ISIC_0002_lesion.BMP",
        "a.b.bmp": "a.b_GT.png",
        "skin_lesion.png": "skin_lesion.png",
        "skin.png": "skin_gt.png",
    }
    for number, (image, mask) in enumerate(names.items()):
        write_picture(root / "images" / image, photograph(number))
        write_picture(root / "masks" / mask, disc(number))
    for junk in (".DS_Store", "._a.b.bmp", "Thumbs.db", "notes.txt"):
        (root / "images" / junk).write_text("junk")
        (root / "masks" / junk).write_text("junk")
    raw = convert(root)
    cases = as_nnunet_reads(raw)
    assert len(cases) == len(names)
    for number, name in enumerate(image.rpartition(".")[0] for image in names):
        assert np.array_equal(cases[name][0], photograph(number).transpose(2, 0, 1))
        assert np.array_equal(cases[name][1], disc(number))
    assert load(raw / "cases.json")["ISIC_0002"]["mask"] == "masks/ISIC_0002_lesion.BMP"


@pytest.mark.parametrize("masks", ["images", "images/masks"])
def test_masks_beside_or_below_their_images(clean, masks):
    (clean / masks).mkdir(exist_ok=True)
    for path in list((clean / "masks").iterdir()):
        path.rename(clean / masks / f"{path.stem}_mask.png")
    raw = writer.write_dataset(folder.describe(clean / "images", clean / masks), 1).folder
    assert np.array_equal(as_nnunet_reads(raw)["case5"][1], disc(5))


def test_grey_rgba_and_palette_pictures_in_one_folder(clean):
    palette = PIL.Image.fromarray(photograph(2)).quantize(64)
    write_picture(clean / "images/case0.png", photograph(0)[..., 0])
    write_picture(clean / "images/case1.png", np.dstack([photograph(1), np.full((48, 64), 255, np.uint8)]))
    palette.save(clean / "images/case2.png")
    cases = as_nnunet_reads(convert(clean))
    expected = [np.dstack([photograph(0)[..., 0]] * 3), photograph(1), np.array(palette.convert("RGB"))]
    assert all(np.array_equal(cases[f"case{n}"][0], pixels.transpose(2, 0, 1)) for n, pixels in enumerate(expected))


def test_grey_pictures_have_one_channel_however_they_were_saved(clean):
    for number, mode in enumerate(["L", "RGB", "RGBA", "P", "LA", "L"]):
        PIL.Image.fromarray(photograph(number)[..., 0]).convert(mode).save(clean / f"images/case{number}.png")
    cases = as_nnunet_reads(convert(clean))
    assert all(np.array_equal(cases[f"case{n}"][0], photograph(n)[None, ..., 0]) for n in range(6))


@pytest.mark.parametrize(("shape", "ending"), [((48, 64), ".png"), ((48, 64, 3), ".tif")])
def test_16_bit_pictures_keep_their_depth(clean, shape, ending):
    deep = [np.random.default_rng(number).integers(0, 65536, shape, dtype=np.uint16) for number in range(2)]
    for number in range(6):
        write_picture(clean / f"images/case{number}.png", photograph(number, shape))
    (clean / "images/case0.png").write_bytes(imagecodecs.png_encode(deep[0]))
    (clean / "images/case1.png").unlink()
    tifffile.imwrite(clean / "images/case1.tif", deep[1], byteorder=">")
    raw = convert(clean)
    cases = as_nnunet_reads(raw)
    assert load(raw / "dataset.json")["file_ending"] == ending and len(list(raw.glob("imagesTr/*"))) == 6
    for number, expected in enumerate([*deep, photograph(2, shape)]):
        assert np.array_equal(cases[f"case{number}"][0], np.atleast_3d(expected).transpose(2, 0, 1))
        assert np.array_equal(cases[f"case{number}"][1], disc(number))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("ending", ["jpg", "png", "tif"])
def test_a_picture_is_read_as_viewers_show_it(root, orientation, ending):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    write_picture(root / f"turned.{ending}", photograph(0), exif=exif)
    write_picture(root / f"shown.{'png' if ending == 'tif' else ending}", photograph(0), exif=exif)
    shown = ImageOps.exif_transpose(PIL.Image.open(next(root.glob("shown.*"))))
    assert np.array_equal(read_image(root / f"turned.{ending}").pixels, shown)


def test_volumes_in_every_format(volumes):
    expected = {path.name: read_volume(path) for path in (volumes / "images").iterdir()}
    for number, ending in enumerate([".nrrd", ".mha", ".nii"]):
        write_volume(volumes / f"images/case{number}{ending}", expected[f"case{number}.nii.gz"])
        (volumes / f"images/case{number}{ending}").rename(volumes / f"images/case{number}{ending.upper()}")
        (volumes / f"images/case{number}.nii.gz").unlink()
    (volumes / "images/case3.nii.gz").rename(volumes / "images/case3.NII.gz")
    write_volume(volumes / "masks/case4.nii.gz", np.stack([disc(4)] * 3).astype(np.float32), origin=(1.0001, 2, 3))
    write_volume(volumes / "masks/case5.nii.gz", np.stack([disc(5)] * 3).astype(np.uint8) * 255)
    raw = convert(volumes, modality="CT")
    assert load(raw / "dataset.json")["channel_names"] == {"0": "CT"}
    for number in range(6):
        assert np.array_equal(read_volume(raw / f"imagesTr/case{number}_0000.nii.gz"), expected[f"case{number}.nii.gz"])
        assert np.array_equal(read_volume(raw / f"labelsTr/case{number}.nii.gz")[1], disc(number))


def test_identical_images_share_a_fold(clean):
    for side in ("images", "masks"):
        shutil.copy(clean / side / "case0.png", clean / side / "zcopy.png")
    assert ["case0", "zcopy"] in [fold["val"] for fold in load(convert(clean) / "splits_final.json")]


def test_a_picture_one_pixel_high_gets_a_preview(clean):
    write_picture(clean / "images/line.png", photograph(9, (1, 1200, 3)))
    write_picture(clean / "masks/line.png", np.arange(1200)[None] > 600)
    assert (convert(clean) / "preview.png").is_file()


def huge_png(width, height):
    chunks = [b"IHDR" + struct.pack(">2I5B", width, height, 8, 0, 0, 0, 0), b"IDAT"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def refusal(root, **options):
    """The lines of the message, after checking that nothing was changed or left behind."""
    (root / "nnUNet_raw").mkdir(exist_ok=True)
    before = snapshot(root)
    with pytest.raises(InputError) as error:
        convert(root, **options)
    assert snapshot(root) == before
    return str(error.value).splitlines()[1:]


def assert_one_line_each(lines, causes):
    assert len(lines) == len(causes), lines
    for file, cause in causes.items():
        assert any(file in line and cause in line for line in lines), (file, lines)


def test_all_problems_with_pictures_are_listed_at_once(clean):
    for name in ("size", "cut", "twice", "huge", "vast", "turned", "pages", "third"):
        write_picture(clean / f"images/{name}.png", photograph(9))
        write_picture(clean / f"masks/{name}.png", disc().astype(np.uint8))
    write_picture(clean / "images/lonely.png", photograph(9))
    write_picture(clean / "masks/orphan.png", disc())
    write_picture(clean / "masks/size.png", disc(shape=(48, 60)))
    (clean / "images/cut.png").write_bytes((clean / "images/cut.png").read_bytes()[:500])
    write_picture(clean / "images/twice.jpg", photograph(9))
    (clean / "images/huge.png").write_bytes(huge_png(16000, 10000))
    (clean / "images/vast.png").write_bytes(huge_png(90000, 90000))
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    write_picture(clean / "images/turned.png", photograph(9), exif=exif)
    (clean / "images/pages.png").unlink()
    tifffile.imwrite(clean / "images/pages.tif", photograph(9, (5, 48, 64)))
    write_picture(clean / "masks/third.png", disc().astype(np.uint8) * 3)
    write_picture(clean / "images/more/nested.png", photograph(9))
    (clean / "images/slice.npz").touch()
    (clean / "masks/phone.heic").touch()
    (clean / "nnUNet_results/Dataset001_Older").mkdir(parents=True)
    causes = {
        "lonely.png": "an image without a mask",
        "orphan.png": "a mask without an image",
        "size.png": "has size 60x48",
        "cut.png": "unreadable",
        "twice.jpg": "two files for one case",
        "huge.png": "150 megapixels",
        "vast.png": "150 megapixels",
        "turned.png": "EXIF",
        "pages.tif": "one is a picture, the other a volume",
        "third.png": "undeclared label 3",
        "more": "holds images too",
        "slice.npz": "packs",
        "phone.heic": "format",
        "Dataset001_Older": "already in use",
    }
    assert_one_line_each(refusal(clean, labels={"lesion": [1]}), causes)


def test_all_problems_with_volumes_are_listed_at_once(volumes):
    mask = np.stack([disc()] * 3).astype(np.uint8)
    write_volume(volumes / "masks/case0.nii.gz", mask, spacing=(0.8, 0.8, 1))
    write_volume(volumes / "masks/case1.nii.gz", mask, origin=(1, 2, 6))
    write_volume(volumes / "masks/case2.nii.gz", mask / 2)
    packed = (volumes / "images/case3.nii.gz").read_bytes()
    (volumes / "images/case3.nii.gz").write_bytes(packed[:-2000])
    (volumes / "images/case4.nii.gz").write_bytes(gzip.compress(gzip.decompress(packed)[:-2000]))
    write_volume(volumes / "images/nan.mha", mask * np.nan)
    write_volume(volumes / "masks/nan.mha", mask)
    write_picture(volumes / "images/photo.png", photograph(0))
    write_picture(volumes / "masks/photo.png", disc())
    causes = {
        "case0": "spacing [0.8, 0.8, 1.0]",
        "case1": "origin",
        "case2": "whole numbers",
        "case3": "unreadable",
        "case4": "ends before its last voxel",
        "nan.mha": "NaN",
        "photo.png": "a picture and a volume",
    }
    assert_one_line_each(refusal(volumes), causes)


def test_too_few_cases_or_only_empty_masks_are_refused(clean):
    for path in (clean / "masks").iterdir():
        write_picture(path, np.zeros((48, 64), np.uint8))
    assert "empty" in refusal(clean)[0]
    for path in list(clean.glob("*/case[01].png")):
        path.unlink()
    with pytest.raises(InputError, match="5 or more"):
        convert(clean)


def test_an_interrupted_conversion_leaves_nothing(clean, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(writer, "write_preview", interrupt)
    with pytest.raises(KeyboardInterrupt):
        convert(clean)
    assert not list((clean / "nnUNet_raw").iterdir())


def test_the_command_ends_with_a_summary(clean):
    (clean / "cases.csv").write_text("case,split\ncase5,test\n")
    printed = run(
        "nnunet-ext convert folder images masks -d 8 --name Moles --cases cases.csv --labels mole=1", cwd=clean
    )
    share = np.mean([disc(number) for number in range(6)])
    for text in (
        "6 cases in 6 groups: 5 in the folds, 1 for testing",
        f"{share:.3%}",
        "configure 8 --name 2d_256 --size",
    ):
        assert text in printed
    assert PIL.Image.open(clean / "nnUNet_raw/Dataset008_Moles/preview.png").size == (1024, 544)


class TestCaseTable:
    CLEAN = "case,group,split\n" + "".join(
        f"{n:03d},Zoë {max(n, 1)},{'test' if n == 6 else 'train'}\n" for n in range(7)
    )

    @pytest.fixture(autouse=True)
    def pictures(self, root):
        for number in range(7):
            write_picture(root / f"images/{number:03d}.png", photograph(number))
            write_picture(root / f"masks/{number:03d}.png", disc(number))

    @pytest.mark.parametrize(
        "content",
        [
            CLEAN.encode(),
            CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
            CLEAN.replace(",", "\t").encode("utf-16"),
            ("sep=;\nMy study;;\n\n" + CLEAN.replace(",", " ; ").replace("\n", "\n;;\n")).encode(),
            CLEAN.upper().replace("\n00", "\n").encode(),
            CLEAN.replace(",Zo", ".PNG,Zo").replace("case,group,split", "File name,Patient_ID,Set,Age").encode(),
            CLEAN.replace("train", "").replace("test", "yes").replace("split", "test").encode(),
        ],
    )
    def test_gives_groups_and_test_cases_however_it_was_saved(self, root, content):
        (root / "cases.csv").write_bytes(content)
        raw = convert(root, table=root / "cases.csv")
        validation = sorted(fold["val"] for fold in load(raw / "splits_final.json"))
        assert validation == [["000", "001"], ["002"], ["003"], ["004"], ["005"]]
        assert [path.name for path in (raw / "imagesTs").iterdir()] == ["006_0000.png"]
        assert load(raw / "cases.json")["000"]["group"] == "zoë 1"

    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ("Zoë 6", "Zoë 5", "both test and train"),
            ("003,Zoë 3,train\n", "", "003.png: cases.csv has no row"),
            ("Zoë 3", "", "line 5: '003' has no group"),
            ("006,", "003,Zoë 4,train\n006,", "listed before"),
            ("006,", "009,a,train\n006,", "named '009'"),
            (",test", ",tset", "split is 'tset'"),
            ("group,split", "group,phase", "'phase' seems to mark test cases"),
            ("group,split", "patient no,video", "could be the group"),
            ("group", "Pat-Nr", "Rename 'Pat-Nr'"),
            ("case,group,split\n", "", "the column `case`"),
        ],
    )
    def test_anything_that_could_leak_is_refused(self, root, old, new, message):
        (root / "cases.csv").write_text(self.CLEAN.replace(old, new), encoding="utf-8")
        [line] = refusal(root, table=root / "cases.csv")
        assert message in line
