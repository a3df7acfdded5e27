from itertools import combinations

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import REPOSITORY

from nnunet_ext.losses import MutationLoss, SquaredDiceLoss

IGNORE = 3


def literal(maps, truth, counted, *, regions):
    """The paper's equations, on the counted pixels alone. Returns each subset's per-class Dice and cross-entropy."""
    t = truth.movedim(1, -1)[counted].double()
    for size in range(1, len(maps) + 1):
        for subset in combinations(maps, size):
            logits = sum(subset).movedim(1, -1)[counted].double()
            p = logits.sigmoid() if regions else logits.softmax(1)
            entropy = F.binary_cross_entropy_with_logits(logits, t) if regions else F.cross_entropy(logits, t)
            yield 1 - (2 * (p * t).sum(0) + 1e-5) / ((p**2).sum(0) + (t**2).sum(0) + 1e-5), entropy


def problem(regions, ignoring):
    torch.manual_seed(0)
    logits = (3 * torch.randn(4, 2, 3, 6, 7)).requires_grad_()
    labels = torch.randint(3, (2, 6, 7))
    truth = torch.rand(2, 3, 6, 7) < 0.4 if regions else F.one_hot(labels).movedim(-1, 1)
    counted = torch.rand(2, 6, 7) < (0.7 if ignoring else 2)
    if regions:
        target = torch.cat([truth, ~counted[:, None]], 1) if ignoring else truth
    else:
        target = labels.masked_fill(~counted, IGNORE)[:, None]
    return logits, truth, counted, target, {"regions": regions, "ignore_label": IGNORE if ignoring else None}


def assert_same_with_gradient(actual, expected, logits):
    torch.testing.assert_close(actual, expected.float())
    torch.testing.assert_close(*(torch.autograd.grad(value, logits)[0] for value in (actual, expected)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_matches_the_authors_loss_and_gradient(dtype):
    expected = np.load(REPOSITORY / "tests/reference/mutation_loss.npz")
    logits = torch.from_numpy(expected["logits"]).requires_grad_()
    loss = MutationLoss()(list(logits), torch.from_numpy(expected["target"]).to(dtype))
    loss.backward()
    assert loss.item() == pytest.approx(float(expected["loss"]), rel=1e-5)
    np.testing.assert_allclose(logits.grad, expected["gradient"], atol=1e-6, rtol=0)


@pytest.mark.parametrize("regions", [False, True])
@pytest.mark.parametrize("ignoring", [False, True])
class TestEveryKindOfTarget:
    @pytest.mark.parametrize("maps", [2, 4])
    def test_mutation_loss_follows_the_equations(self, regions, ignoring, maps):
        logits, truth, counted, target, options = problem(regions, ignoring)
        terms = [
            0.7 * dice.mean() + 0.3 * e for dice, e in literal(list(logits[:maps]), truth, counted, regions=regions)
        ]
        assert_same_with_gradient(MutationLoss(**options)(list(logits[:maps]), target), sum(terms), logits)
        mean = MutationLoss(reduction="mean", **options)(list(logits[:maps]), target)
        assert mean.item() == pytest.approx(sum(terms).item() / len(terms))

    def test_dice_loss_follows_the_equations(self, regions, ignoring):
        logits, truth, counted, target, options = problem(regions, ignoring)
        [(dice, _)] = literal([logits[0]], truth, counted, regions=regions)
        expected = dice.mean() if regions else dice[1:].mean()
        assert_same_with_gradient(SquaredDiceLoss(**options)(logits[0], target), expected, logits)

    @pytest.mark.slow
    def test_compiled_loss_has_the_same_gradient(self, regions, ignoring):
        logits, _, _, target, options = problem(regions, ignoring)
        loss = MutationLoss(**options)
        torch.compiler.reset()
        compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
        assert_same_with_gradient(compiled(list(logits[:2]), target), loss(list(logits[:2]), target), logits)


def test_a_batch_with_nothing_to_learn_from_is_finite():
    logits = torch.randn(2, 3, 8, 8, requires_grad=True)
    ignored = MutationLoss(ignore_label=IGNORE)([logits], torch.full((2, 1, 8, 8), IGNORE))
    assert ignored == 0 and not torch.autograd.grad(ignored, logits)[0].any()
    empty = SquaredDiceLoss()(logits, torch.zeros(2, 1, 8, 8, dtype=torch.long))
    assert 0 <= empty <= 1 and torch.autograd.grad(empty, logits)[0].isfinite().all()


def test_counts_more_pixels_than_float16_can():
    logits, target = torch.randn(2, 2, 300, 300).half(), torch.randint(2, (2, 1, 300, 300))
    with torch.autocast("cpu", dtype=torch.float16):
        mixed = MutationLoss()([logits], target)
    assert mixed == MutationLoss()([logits.float()], target)


def test_wrong_inputs_are_refused():
    logits, target = torch.randn(2, 3, 8, 8), torch.zeros(2, 1, 8, 8, dtype=torch.long)
    with pytest.raises(ValueError, match="a list"):
        MutationLoss()(logits, target)
    with pytest.raises(ValueError, match=r"need a target of \(2, 1, 8, 8\)"):
        MutationLoss()([logits], target[:, 0])
    with pytest.raises(RuntimeError, match="out of bounds"):
        MutationLoss()([logits], target + 3)
    with pytest.raises(ValueError, match="regions=True"):
        SquaredDiceLoss()(logits[:, :1], target)
