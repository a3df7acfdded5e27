"""A model knows the files and the values of the data that it was made from, also once it is exported."""

import json
import shutil
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
from helpers import QUICK, command, disc, load, photograph, trained, write_picture

from nnunet_ext import Predictor, configure, evaluate, load_model, load_trained, predict_files
from nnunet_ext.errors import InputError

pytestmark = pytest.mark.slow

TRAINER = "nnUNetTrainerExtBaseline"
COLOURS = np.uint8([[0, 0, 0], [0, 0, 255], [255, 0, 0]])


def truth(seed):
    labels = disc(seed).astype(np.uint8)
    labels[:14, :20] = 2
    return labels


def picture(seed):
    return np.uint8([[20, 20, 20], [200, 90, 20], [20, 90, 200]])[truth(seed)] + photograph(seed) // 8


@pytest.fixture(scope="module")
def made(built_once):
    """nnU-Net's folders and an exported model, for colour pictures whose masks are in colours."""

    def build(root):
        for seed in range(5):
            write_picture(root / f"images/{seed}.png", picture(seed))
            write_picture(root / f"masks/{seed}.png", COLOURS[truth(seed)])
        command(f"convert folder {root}/images {root}/masks -d 5")
        configure(5, "small", {**QUICK, "size": 32, "iterations_per_epoch": 20, "seed": 0, "augmentation": "none"})
        trained("ExtBaseline", "small", 5)
        command(f"export 5 -tr {TRAINER} -c small -o {root}/model")

    return built_once("colours", build)


@pytest.fixture
def predictor(made):
    return Predictor(load_model(made / "model"))


def test_an_exported_model_writes_the_users_colours_and_both_outputs_score_alike(made, root):
    for output, flag in ("values", ""), ("colours", "--original_values"):
        assert command(f"predict -m {made}/model -i {made}/images -o {root}/{output} {flag}") == 0
    values = np.array(PIL.Image.open(root / "values/0.png"))
    assert set(np.unique(values)) == {0, 1, 2}
    assert np.array_equal(PIL.Image.open(root / "colours/0.png"), COLOURS[values])
    stored = made / "nnUNet_raw/Dataset005_Custom/labelsTr"
    expected = evaluate(stored, root / "values")
    assert expected["dice"].min() > 0.5
    for references in made / "masks", stored:
        assert all(evaluate(references, root / output).equals(expected) for output in ("values", "colours"))


def test_one_folder_doesnt_get_masks_of_two_meanings(made, predictor, root):
    predict_files(predictor, made / "images", root / "out")
    with pytest.raises(InputError, match=r"holds masks whose values mean other classes: 1\.png"):
        predict_files(predictor, made / "images/0.png", root / "out", original_values=True)
    predict_files(predictor, made / "images", root / "out", original_values=True, overwrite=False)
    assert PIL.Image.open(root / "out/3.png").mode == "RGB"


def test_original_values_are_refused_where_they_are_unknown_or_would_spoil_an_ensemble(made, predictor, root):
    with pytest.raises(InputError, match="doesn't go with probabilities"):
        predict_files(predictor, made / "images", root / "out", original_values=True, probabilities=True)
    del predictor.model.dataset_json["original_labels"]
    with pytest.raises(InputError, match="doesn't record any"):
        predict_files(predictor, made / "images", root / "out", original_values=True)


@pytest.fixture
def frames(root):
    for number in range(3):
        write_picture(root / f"in/frame_000{number}.png", picture(number)[..., 0])
    return root / "in"


FRAMES = ["frame_0000.png", "frame_0001.png", "frame_0002.png"]


@pytest.mark.parametrize("stock_names", [False, True])
def test_three_grey_frames_are_three_cases(predictor, frames, root, stock_names):
    assert [path.name for path in predict_files(predictor, frames, root / "out", stock_names=stock_names)] == FRAMES


def test_a_model_that_doesnt_record_its_files_asks_its_data_or_the_user(made, frames, root):
    for folder in ("nnUNet_raw", "nnUNet_results"):
        shutil.copytree(made / folder, root / folder)
    [description] = root.glob("nnUNet_results/*/*/dataset.json")
    description.write_text(json.dumps({key: own for key, own in load(description).items() if key != "files_per_case"}))
    model = load_trained(5, TRAINER, "small", folds=[0])
    assert [path.name for path in predict_files(Predictor(model), frames, root / "out")] == FRAMES
    with pytest.raises(InputError, match="three grey pictures or the three colours of one"):
        predict_files(Predictor(replace(model, files_per_case=None)), frames, root / "out")


def test_no_input_is_passed_over(predictor, root):
    write_picture(root / "in/a.png", picture(0))
    write_picture(root / "in/b.jfif", picture(0))
    for number in range(5):
        (root / f"in/c{number}.jxl").touch()
    with pytest.raises(InputError, match=r"5 of 7 cases failed.*\n.*c0\.jxl: isn't a PNG.* Likewise 4 more"):
        predict_files(predictor, root / "in", root / "out")
    assert sorted(path.name for path in root.glob("out/*.png")) == ["a.png", "b.png"]


@pytest.mark.parametrize("image", [picture(0), picture(0)[..., 0]])
def test_a_lone_array_isnt_taken_for_a_list_of_its_rows(predictor, image):
    with pytest.raises(InputError, match=r"Write \[image\]"):
        predictor.predict_arrays(image)
    assert len(predictor.predict_arrays(np.stack([picture(0)] * 2))) == 2


def test_the_mask_of_a_tagged_photograph_says_that_it_is_upright(predictor, root):
    exif = PIL.Image.Exif()
    exif[0x0112] = 3
    write_picture(root / "in/a.png", picture(0)[::-1, ::-1], exif=exif)
    write_picture(root / "masks/a.png", COLOURS[truth(0)][::-1, ::-1])
    predict_files(predictor, root / "in", root / "out")
    with pytest.raises(InputError, match="fits either way"):
        evaluate(root / "masks", root / "out")
    assert evaluate(root / "masks", root / "out", masks_drawn_on="stored")["dice"].min() > 0.5

    (root / "cases.csv").write_text("case,split\na,test")
    command(f"convert folder {root}/in {root}/out -d 6 --cases {root}/cases.csv")
    converted = PIL.Image.open(root / "nnUNet_raw/Dataset006_Custom/labelsTs/a.png")
    assert np.array_equal(converted, PIL.Image.open(root / "out/a.png"))
