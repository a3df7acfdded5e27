"""Compiles a network piecewise, where its BatchNorm layers must run uncompiled."""

from torch import nn


def has_batchnorm(network: nn.Module) -> bool:
    return any(isinstance(layer, (nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm)) for layer in network.modules())


def compile_parts_without_batchnorm(network: nn.Module) -> None:
    for part in network.children():
        if not has_batchnorm(part):
            part.compile()
