import numpy as np
import pytest
from helpers import command, disc, edit_plans, load, make_trainer, photograph, plans_file, snapshot, write_picture

from nnunet_ext import convert_folder
from nnunet_ext.errors import InputError
from nnunet_ext.planning.configure import configure
from nnunet_ext.planning.recipes import batch_for, epochs_for, patch_for, whole_image_size
from nnunet_ext.planning.thickness import thickness
from nnunet_ext.planning.unet import patch_problem, plan_for_patch
from nnunet_ext.settings import Settings

FAST = {"recipe": "fast"}


def configuration(root, name="fast"):
    return load(plans_file(root))["configurations"][name]


def settings(root, name="fast"):
    return Settings.of(configuration(root, name))


@pytest.mark.parametrize(
    ("image", "patch", "batch"),
    [
        ((237, 208), (128, 128), 8),  # cardiac MRI
        ((320, 260), (160, 160), 8),
        ((512, 512), (256, 256), 4),  # CT
        ((3000, 4000), (256, 256), 4),
        ((35, 50), (64, 64), 32),
        ((9, 600), (32, 256), 16),
    ],
)
def test_the_patch_and_batch_follow_the_images(datasets, image, patch, batch):
    assert (patch_for(image), batch_for(patch)) == (patch, batch)
    plans = load(plans_file(datasets))
    assert patch_problem(plan_for_patch(plans, plans["configurations"]["2d"], patch, whole_images=False)) is None


def test_more_data_trains_longer_within_limits():
    assert [epochs_for(steps) for steps in (0.1, 100, 400, 1e9)] == [5, 8, 16, 100]


@pytest.mark.parametrize(
    ("image", "pixels_across", "size"),
    [
        ((3000, 4000), 500, 128),  # a skin lesion
        ((3000, 4000), 100, 384),  # an optic cup
        ((3000, 4000), 10, None),  # vessels
        ((200, 200), 5, None),  # resizing would enlarge these
        ((28, 28), 3, 64),
        ((90, 100), 3, 128),
    ],
)
def test_pictures_are_shrunk_only_as_far_as_their_structures_allow(image, pixels_across, size):
    assert whole_image_size(image, pixels_across / max(image)) == size


def test_thickness_is_a_stripes_width_whatever_their_number():
    mask = np.zeros((1000, 500), bool)
    mask[:, 10:15] = True
    assert thickness(mask) == pytest.approx(5 / 500, rel=0.02)
    mask[:, 100:105] = True
    assert thickness(mask) == pytest.approx(5 / 500, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("radius", "size", "patch"), [(50, 128, None), (3, None, (128, 160))])
def test_pictures_are_resized_whole_unless_their_structures_are_fine(root, radius, size, patch):
    for number in range(5):
        write_picture(root / f"images/{number}.png", photograph(number, (200, 300, 3)))
        write_picture(root / f"masks/{number}.png", disc(number, (200, 300), radius))
    convert_folder(root / "images", root / "masks", 1)
    configure(1, "fast", FAST)
    assert (settings(root).size, settings(root).patch_size) == (size, patch)
    assert make_trainer("ExtBaseline", "fast").oversample_foreground_percent == (0 if size else 0.33)


def test_the_recipe_is_written_as_ordinary_settings_and_set_wins(datasets):
    assert command("configure 1 --name fast --recipe fast --set epochs=3 unet_width=8") == 0
    own = settings(datasets)
    assert (own.recipe, own.optimizer, own.patch_size, own.epochs) == ("fast", "muon", (64, 64), 3)
    unet = configuration(datasets)["architecture"]["arch_kwargs"]
    assert unet["features_per_stage"] == [8, 16, 32, 64, 128] and unet["norm_op"].endswith("BatchNorm2d")
    configure(1, "fast", {"warmup": 0.2})
    assert (settings(datasets).warmup, settings(datasets).epochs) == (0.2, 3)


def test_the_batch_is_planned_for_a_patch_that_the_user_gives(datasets):
    configure(1, "fast", {**FAST, "patch_size": "256,256"})
    assert (settings(datasets).patch_size, settings(datasets).batch_size) == ((256, 256), 4)


def test_default_takes_the_unet_back(datasets):
    configure(1, "narrow", {"unet_width": 16})
    assert configuration(datasets, "narrow")["architecture"]["arch_kwargs"]["features_per_stage"][0] == 16
    configure(1, "narrow", {"unet_width": "default"})
    assert "architecture" not in configuration(datasets, "narrow")


def test_a_width_typed_into_the_plans_is_refused_rather_than_ignored(datasets):
    edit_plans(datasets, "typed", {"inherits_from": "2d", "nnunet_ext": {"unet_width": 16}})
    with pytest.raises(InputError, match="Set unet_width"):
        make_trainer("ExtBaseline", "typed")


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("2d", FAST, "Choose a new name, such as fast"),
        ("fast", {**FAST, "paper": "acdc"}, "either a paper or a recipe"),
        ("fast", {**FAST, "edldnet.learning_rate": 0.1}, "optimizer=muon replaces"),
        ("fast", {"learning_rate": 0.1}, "edldnet.learning_rate or xccnet.learning_rate"),
    ],
)
def test_settings_that_contradict_each_other_change_nothing(datasets, name, changes, message):
    before = snapshot(datasets)
    with pytest.raises(InputError, match=message):
        configure(1, name, changes)
    assert snapshot(datasets) == before
