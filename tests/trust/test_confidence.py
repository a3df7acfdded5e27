import numpy as np
import pytest
import torch

from nnunet_ext.trust import confidence
from nnunet_ext.trust.assessment import assess, trust_in
from nnunet_ext.trust.calibration import Calibration
from nnunet_ext.trust.confidence import doubtful_pixels, measure_confidence
from nnunet_ext.workspace.labels import Labels

ORGANS = Labels({"kidney": [2], "liver": [1]})


def test_the_confidence_is_the_dice_of_the_sure_and_the_possible_pixels():
    liver = [3, 3, 3, 0.4, -0.4, -0.6, -9, -9]  # three sure pixels, and five possible ones
    kidney = [-9, -9, -9, -9, -9, -9, 0.6, -9]
    logits = torch.tensor([[0] * 8, liver, kidney]).reshape(3, 1, 2, 4).half()
    assert measure_confidence(logits, ORGANS) == {"kidney": 1, "liver": 2 * 3 / (3 + 5)}
    assert doubtful_pixels(logits, ORGANS).ravel().nonzero()[0].tolist() == [3, 4]


def test_regions_are_judged_each_by_its_own_sigmoid():
    logits = torch.tensor([[5, 5, 0.4, -5], [5, -0.4, -5, -5]]).reshape(2, 1, 1, 4)
    assert measure_confidence(logits, Labels({"whole": [1, 2], "core": [2]})) == {"whole": 0.8, "core": 2 / 3}


def test_strips_give_what_whole_slices_give(monkeypatch):
    logits = torch.randn(3, 4, 9, 7).half()[:, :, 1:]
    whole = measure_confidence(logits, ORGANS), doubtful_pixels(logits, ORGANS)
    monkeypatch.setattr(confidence, "_PIXELS_AT_ONCE", 21)
    assert measure_confidence(logits, ORGANS) == whole[0] and 0 < whole[0]["liver"] < 1
    assert np.array_equal(doubtful_pixels(logits, ORGANS), whole[1])


def rows_of(*, liver=0.99, unfamiliar=None, calibration=None):
    confidences = {"liver": liver, "kidney": 1.0}
    mask = np.array([[[0, 1, 1]]])
    return assess(
        mask, ORGANS, voxel=(0.5, "ml"), confidences=confidences, unfamiliar=unfamiliar, calibration=calibration
    )


def test_predicting_nothing_is_not_confident_by_default():
    kidney, liver = rows_of()
    assert (kidney["volume"], kidney["confidence"], kidney["flag"]) == (0, 0, True) and "empty" in kidney["reason"]
    assert (liver["volume"], liver["confidence"], liver["flag"], liver["reason"]) == (1, 0.99, False, "")


@pytest.mark.parametrize(("share", "flag"), [(0.95, False), (0.5, True)])
def test_predicting_nothing_is_as_confident_as_it_has_been_right(share, flag):
    kidney, _ = rows_of(calibration=Calibration({}, {"kidney": share}, 30))
    assert (kidney["confidence"], kidney["flag"]) == (share, flag)


def test_unfamiliar_cases_come_first_and_then_the_least_confident():
    cases = {"sure": rows_of(), "unsure": rows_of(liver=0.5), "odd": rows_of(liver=1, unfamiliar="it is blank")}
    assert sorted(cases, key=lambda name: trust_in(cases[name])) == ["odd", "unsure", "sure"]
    assert cases["unsure"][1]["reason"].startswith("uncertain")
