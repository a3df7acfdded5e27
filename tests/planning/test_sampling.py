"""Samples of the training cases don't follow a period in the cases' order."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import disc, write_picture

from nnunet_ext._utils.storage import write_json
from nnunet_ext.planning.thickness import thinnest_structure
from nnunet_ext.trust import familiarity
from nnunet_ext.workspace.dataset import StoredDataset


@pytest.mark.parametrize("thin_cases", [range(1, 128, 2), [77]], ids=["every second", "one"])
def test_a_thin_class_is_measured_whichever_masks_have_it(root, thin_cases):
    raw = root / "nnUNet_raw/Dataset001_Thin"
    for index in range(128):
        mask = disc().astype(np.uint8)
        if index in thin_cases:
            mask[:, 3] = 2
        write_picture(raw / f"imagesTr/{index:03d}_0000.png", mask)
        write_picture(raw / f"labelsTr/{index:03d}.png", mask)
    dataset_json = {"labels": {"background": 0, "organ": 1, "needle": 2}, "channel_names": {"0": "gray"}}
    write_json(raw / "dataset.json", dataset_json | {"file_ending": ".png", "numTraining": 128})
    plans = {"image_reader_writer": "NaturalImage2DIO", "transpose_forward": [0, 1, 2]}
    assert thinnest_structure(StoredDataset.find(1), plans) == pytest.approx(1 / 64, rel=0.02)


def test_both_of_two_alternating_kinds_of_training_image_are_familiar(monkeypatch):
    images = [offset + disc()[None, None].astype(np.float32) for offset in (0, 5)]
    dataset = SimpleNamespace(load_case=lambda case: [images[int(case) % 2]])
    monkeypatch.setattr(familiarity, "preprocessed_cases", lambda run: dataset)
    run = SimpleNamespace(description=lambda: {"channel_names": {"0": "MRI"}})
    familiar = familiarity.familiar_to_cases(run, [f"{index:03d}" for index in range(199)])
    assert [familiar.unusual_traits(familiarity.describe(image, 1)) for image in images] == [[], []]
