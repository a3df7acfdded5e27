"""Segmentation losses. They compute in float32 whatever the autocast, and never wait for the device.

Targets, for logits (B, K, H, W), have nnU-Net's forms: labels of any integer type, (B, 1, H, W); or, with regions,
masks (B, K, H, W); or, with regions and an ignore label, (B, K + 1, H, W), whose last channel marks what to ignore.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, Literal

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

_SMOOTH = 1e-5


class _SubsetLoss(nn.Module):
    """Dice, with squares in its denominator, and cross-entropy, for the sum of each non-empty subset of some maps."""

    def __init__(self, *, regions: bool = False, ignore_label: int | None = None, distributed: bool = False) -> None:
        super().__init__()
        self.regions = regions
        self.ignore_label = ignore_label
        self.distributed = distributed

    def terms(self, maps: Sequence[Tensor], target: Tensor) -> tuple[Tensor, Tensor]:
        """Over the whole batch: each class's Dice loss (subsets, K), and the mean cross-entropy (subsets,)."""
        with torch.autocast(target.device.type, enabled=False):
            truth, counted = self._encode(target, maps[0].shape)
            sums = _SubsetSums.apply(self.regions, truth, counted, *(logits.float().contiguous() for logits in maps))
            count = (torch.ones_like(truth[:, :1]) if counted is None else counted).sum()
            totals = torch.stack([_per_class(truth), count.expand(truth.shape[1])])
            sums = torch.cat([sums, totals.expand(len(sums), -1, -1)], 1)
            if self.distributed:
                sums = _SumOverProcesses.apply(sums)
            overlap, squares, log_loss, area, count = sums.unbind(1)
            dice = 1 - (2 * overlap + _SMOOTH) / (squares + area + _SMOOTH)
            cross_entropy = log_loss / count.clamp(min=1)
            return dice, cross_entropy.mean(1) if self.regions else cross_entropy.sum(1)

    def _encode(self, target: Tensor, shape: torch.Size) -> tuple[Tensor, Tensor | None]:
        """Return the truth as (B, K, H, W) masks, zero where ignored, and the (B, 1, H, W) mask of counted pixels."""
        ignoring = self.ignore_label is not None
        expected = (shape[0], shape[1] + ignoring if self.regions else 1, *shape[2:])
        if target.shape != expected:
            raise ValueError(f"Logits of shape {tuple(shape)} need a target of {expected}, got {tuple(target.shape)}.")
        if self.regions:
            masks = target.float()
            counted = 1 - masks[:, -1:] if ignoring else None
            return (masks, None) if counted is None else (masks[:, :-1] * counted, counted)
        labels = target.long()
        truth = torch.zeros(shape, dtype=torch.float32, device=target.device)
        if self.ignore_label is None:
            return truth.scatter_(1, labels, 1.0), None
        kept = labels != self.ignore_label
        return truth.scatter_(1, labels * kept, kept.float()), kept.float()


class MutationLoss(_SubsetLoss):
    """EDLDNet's loss: Dice plus cross-entropy of the sum of every non-empty subset of the logit maps.

    Dice is averaged over all classes, the background included. Four maps have 15 subsets.

    Args:
        regions: The classes may overlap. Uses the sigmoid and binary cross-entropy.
        ignore_label: Pixels with this label count in neither term.
        dice_weight: Weight of the Dice term.
        cross_entropy_weight: Weight of the cross-entropy term.
        reduction: Return the sum over the subsets, as in the paper, or their mean.
        distributed: Take the batch to be that of all processes together.

    Shape:
        - maps: a list of logits, each (B, K, H, W).
        - target: labels (B, 1, H, W), or region masks: see the module's docstring.
        - output: a float32 scalar.
    """

    def __init__(
        self,
        *,
        regions: bool = False,
        ignore_label: int | None = None,
        dice_weight: float = 0.7,
        cross_entropy_weight: float = 0.3,
        reduction: Literal["sum", "mean"] = "sum",
        distributed: bool = False,
    ) -> None:
        super().__init__(regions=regions, ignore_label=ignore_label, distributed=distributed)
        if reduction not in ("sum", "mean"):
            raise ValueError(f"reduction must be 'sum' or 'mean', got {reduction!r}.")
        self.dice_weight = dice_weight
        self.cross_entropy_weight = cross_entropy_weight
        self.reduction = reduction

    def forward(self, maps: Sequence[Tensor], target: Tensor) -> Tensor:
        if len(maps) == 0 or maps[0].ndim != 4:
            raise ValueError("Expected a list of (B, K, H, W) logits, as from a network with deep_supervision=True.")
        dice, cross_entropy = self.terms(maps, target)
        losses = self.dice_weight * dice.mean(1) + self.cross_entropy_weight * cross_entropy
        return losses.sum() if self.reduction == "sum" else losses.mean()


class SquaredDiceLoss(_SubsetLoss):
    """XCC-Net's loss: Dice alone, averaged over the foreground classes or the regions.

    Takes `regions`, `ignore_label` and `distributed`, as `MutationLoss` does.

    Shape:
        - logits: (B, K, H, W). Without regions, class 0 is the background.
        - target: labels (B, 1, H, W), or region masks: see the module's docstring.
        - output: a float32 scalar from 0 to 1.
    """

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        if logits.shape[1] == 1 and not self.regions:
            raise ValueError("One channel of logits needs regions=True. Plain labels need a background channel too.")
        dice, _ = self.terms([logits], target)
        return dice.mean() if self.regions else dice[:, 1:].mean()


class _SumOverProcesses(torch.autograd.Function):
    """The sum of all processes' tensors, for a loss that each of them then computes alike."""

    @staticmethod
    def forward(context: Any, own: Tensor) -> Tensor:
        total = own.clone()
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Tensor:
        # Every process has the same gradient here, so their sum needs no exchange. DDP then takes the mean.
        return upstream[0] * dist.get_world_size()


class _SubsetSums(torch.autograd.Function):
    """For each subset and class, the sums over all pixels of p t, of p squared and of the log loss: (subsets, 3, K).

    Autograd would keep several full-size tensors for every subset. This keeps only the maps, and recomputes the rest.
    """

    @staticmethod
    def forward(context: Any, regions: bool, truth: Tensor, counted: Tensor | None, *maps: Tensor) -> Tensor:
        context.regions = regions
        context.save_for_backward(truth, counted, *maps)
        sums = []
        for _, logits in _subsets(maps):
            if regions:
                log_loss = _per_class(F.binary_cross_entropy_with_logits(logits, truth, counted, reduction="none"))
                p = logits.sigmoid()
            else:
                p, log_loss = _softmax_and_log_loss(logits, truth, counted)
            if counted is not None:
                p *= counted
            sums.append(torch.stack([_per_class(p * truth), _per_class(p.square_()), log_loss]))
        return torch.stack(sums)

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        truth, counted, *maps = context.saved_tensors
        gradients = [torch.zeros_like(logits) for logits in maps]
        for (members, logits), weights in zip(_subsets(maps), upstream[0].unbind(), strict=True):
            of_overlap, of_squares, of_log_loss = weights[..., None, None].unbind()
            p = logits.sigmoid() if context.regions else _softmax(logits)
            if counted is not None:
                p *= counted
            # The derivative by p, times p. With the softmax, that is the derivative by log p.
            gradient = (truth * of_overlap).addcmul_(p, 2 * of_squares).mul_(p)
            if context.regions:
                gradient.mul_(1 - p).addcmul_(p - truth, of_log_loss)
            else:
                gradient.addcmul_(truth, -of_log_loss)
                gradient.addcmul_(p, -gradient.sum(1, keepdim=True))
            for member in members:
                gradients[member] += gradient
        return None, None, None, *gradients


def _subsets(maps: Sequence[Tensor]) -> Iterator[tuple[tuple[int, ...], Tensor]]:
    """Each non-empty subset's members, and their sum, which the caller may overwrite."""
    for size in range(1, len(maps) + 1):
        for members in combinations(range(len(maps)), size):
            total = maps[members[0]] + maps[members[1]] if size > 1 else maps[members[0]].clone()
            for member in members[2:]:
                total += maps[member]
            yield members, total


def _softmax(logits: Tensor) -> Tensor:
    """On a CPU it overwrites the logits, which is twice as fast as torch's softmax."""
    return _normalised_powers(_below_largest(logits))[0] if logits.is_cpu else logits.softmax(1)


def _softmax_and_log_loss(logits: Tensor, truth: Tensor, counted: Tensor | None) -> tuple[Tensor, Tensor]:
    """As `_softmax`, with K numbers that add up to the cross-entropy of all counted pixels."""
    if not logits.is_cpu:
        log_p = logits.log_softmax(1)
        return log_p.exp(), -_per_class(log_p * truth)
    shifted = _below_largest(logits)
    of_true_classes = _per_class(shifted * truth)
    p, total = _normalised_powers(shifted)
    log_totals = total.log_() if counted is None else total.log_() * counted
    return p, log_totals.sum() / len(of_true_classes) - of_true_classes


def _below_largest(logits: Tensor) -> Tensor:
    return logits.sub_(logits.amax(1, keepdim=True))


def _normalised_powers(shifted: Tensor) -> tuple[Tensor, Tensor]:
    """The probabilities, and what the exponentials added up to. A CPU has `exp2` several times faster than `exp`."""
    powers = shifted.mul_(math.log2(math.e)).exp2_()
    total = powers.sum(1, keepdim=True)
    return powers.div_(total), total


def _per_class(values: Tensor) -> Tensor:
    return values.sum((2, 3)).sum(0)
