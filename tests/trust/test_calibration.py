import json
import math
from dataclasses import asdict

import numpy as np
import pytest
from scipy.special import expit

from nnunet_ext.trust.calibration import Calibration
from nnunet_ext.trust.outcomes import Outcome


def outcomes(random, patients, frames=2):
    """Dice follows the confidence, with noise that a patient's frames partly share."""
    drawn = []
    for patient in range(patients):
        luck = random.normal(0, 0.3)
        for frame in range(frames):
            x = random.normal(3, 1)
            dice = expit(x - 1 + luck + random.normal(0, 0.3))
            drawn.append(Outcome(f"{patient}_{frame}", str(patient), "liver", expit(x), False, dice))
    return drawn


@pytest.mark.parametrize("patients", [20, 80])
def test_intervals_cover_nine_in_ten_new_patients_and_beat_a_constant_one(patients):
    random, truth, expected = np.random.default_rng(0), [], []
    for _ in range(60):
        curve = Calibration.fit(outcomes(random, patients)).curves["liver"]
        for new in outcomes(random, 30, frames=1):
            truth.append(new.dice), expected.append(curve.expect(new.confidence))
    mean, low, high = np.transpose(expected)
    coverage = np.mean((low <= truth) & (truth <= high))
    assert 0.86 < coverage < 0.93 and abs(np.mean(mean - truth)) < 0.01
    assert np.mean(high - low) < 0.6 * np.ptp(np.quantile(truth, [0.5 - coverage / 2, 0.5 + coverage / 2]))


def test_a_long_video_counts_as_one_patient():
    usual = outcomes(np.random.default_rng(0), 30)
    odd = usual[0]._replace(patient="odd", dice=0.2)
    once, often = (Calibration.fit(usual + [odd] * count).curves["liver"] for count in (1, 200))
    assert often.expect(0.95).mean == pytest.approx(once.expect(0.95).mean, abs=0.01)


def test_few_patients_give_no_curve_however_many_frames_they_have():
    assert not Calibration.fit(outcomes(np.random.default_rng(0), 19, frames=50)).curves


def test_empty_predictions_count_apart():
    usual = outcomes(np.random.default_rng(0), 20)
    empty = [usual[0]._replace(is_empty=True, dice=dice) for dice in (math.nan, math.nan, math.nan, 0)]
    calibration = Calibration.fit(usual + empty)
    assert calibration.confidence_when_empty == {"liver": 3 / 5}
    assert calibration.curves == Calibration.fit(usual).curves


@pytest.mark.parametrize("dice", [0.0, 0.7, 1.0])
@pytest.mark.parametrize("confidence", [0.0, 1.0])
def test_outcomes_that_never_vary_are_expected_again(dice, confidence):
    same = [Outcome(str(number), str(number), "liver", confidence, False, dice) for number in range(20)]
    assert Calibration.fit(same).curves["liver"].expect(0.5) == pytest.approx([dice] * 3)


def test_it_survives_json_and_names_no_case():
    calibration = Calibration.fit(outcomes(np.random.default_rng(0), 20))
    text = json.dumps(asdict(calibration), allow_nan=False)
    assert Calibration.from_json(json.loads(text)) == calibration and "0_1" not in text
