"""The plain implementations that ours are timed against: eager, float32, torch's default layout, literal losses."""

from copy import deepcopy
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_ext.network_architectures import EDLDNet

_PIXELS = (0, 2, 3)


class Plain(nn.Module):
    """The same layers and weights as `network`, called as a direct reading of its paper would call them."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = deepcopy(network).to(memory_format=torch.contiguous_format)
        for module in self.network.modules():
            for stock in (nn.Linear, nn.Conv2d, nn.GroupNorm, nn.Mish, nn.Softplus, nn.Tanh):
                if isinstance(module, stock):
                    module.__class__ = stock

    def forward(self, image: Tensor) -> Tensor | list[Tensor]:
        network = self.network
        if isinstance(network, EDLDNet):
            maps = network.decoder([features.contiguous() for features in network.encoder(network.adapter(image))])
        else:
            deepest, skips = network.encoder(network.stem(image))
            maps = [network.decoder(network.bottleneck(deepest), skips)]
        size = image.shape[2:]
        maps = [logits if logits.shape[2:] == size else F.interpolate(logits, size, mode="bilinear") for logits in maps]
        return maps if len(maps) > 1 else maps[0]


def one_hot(target: Tensor, like: Tensor) -> Tensor:
    return torch.zeros_like(like).scatter_(1, target, 1)


def dice_losses(logits: Tensor, truth: Tensor, areas: Tensor) -> Tensor:
    """All classes at once. A loop over them would double the time of the backward pass."""
    p = logits.softmax(1)
    return 1 - (2 * (p * truth).sum(_PIXELS) + 1e-5) / (p.square().sum(_PIXELS) + areas + 1e-5)


def dice_loss(logits: Tensor, target: Tensor) -> Tensor:
    truth = one_hot(target, logits)
    return dice_losses(logits, truth, truth.sum(_PIXELS))[1:].mean()


def mutation_loss(maps: list[Tensor], target: Tensor) -> Tensor:
    """The 15 terms, one by one."""
    truth = one_hot(target, maps[0])
    areas = truth.sum(_PIXELS)
    terms = []
    for size in range(1, len(maps) + 1):
        for first, *others in combinations(maps, size):
            logits = sum(others, first)
            terms.append(0.3 * F.cross_entropy(logits, target[:, 0]) + 0.7 * dice_losses(logits, truth, areas).mean())
    return torch.stack(terms).sum()
