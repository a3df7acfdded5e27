"""The networks that the contract suite and the GPU tests run over."""

from functools import partial

import pytest
import torch
from helpers import TINY_ENCODER

from nnunet_ext.losses import MutationLoss, SquaredDiceLoss
from nnunet_ext.network_architectures import EDLDNet, XCCNet
from nnunet_ext.network_architectures.smp import SMPNetwork

edldnet = partial(EDLDNet, encoder=TINY_ENCODER)
xccnet = partial(XCCNet, width=8)
MAIN = {
    "edldnet": partial(EDLDNet, encoder="pvt_v2_b0"),
    "xccnet": xccnet,
    "lite": partial(xccnet, lite=True),
    **{
        name: partial(SMPNetwork, architecture=name, encoder=TINY_ENCODER)
        for name in ("unetplusplus", "deeplabv3plus", "segformer")
    },
}
ALL = {
    **MAIN,
    "resnet": partial(EDLDNet, encoder="resnet18"),
    "convnext": partial(EDLDNet, encoder="convnext_atto"),
    "multiplicative": partial(edldnet, noise="multiplicative"),
    **{
        f"gates={gates},mscam={mscam}": partial(
            edldnet, attention_gates=gates, multiscale_attention=mscam, noisy_decoder=False
        )
        for gates in (False, True)
        for mscam in (False, True)
    },
    **{f"variant {variant}": partial(xccnet, variant=variant) for variant in "ABCD"},
}
main_networks = pytest.mark.parametrize("build", MAIN.values(), ids=MAIN)


def for_training(build, channels=1, classes=3):
    torch.manual_seed(0)
    if build.func is EDLDNet:
        return build(channels, classes, deep_supervision=True), MutationLoss()
    return build(channels, classes), SquaredDiceLoss()
