"""Reads the checkpoint layout in which EDLDNet's authors published their weights."""

import re
from collections.abc import Mapping

from timm.models.pvt_v2 import checkpoint_filter_fn
from torch import Tensor

from nnunet_ext.errors import InputError
from nnunet_ext.network_architectures.edldnet import EDLDNet
from nnunet_ext.network_architectures.encoders import load_exactly

# Prefixes of published keys, and ours. The authors count stages from 1.
_LINES = {"decoder": "decoder.clean", "decoder_noisy": "decoder.noisy"}
_STAGE_PARTS = {
    "cab{}.fc1": "attention.channel.{}.reduce",
    "cab{}.fc2": "attention.channel.{}.restore",
    "sab": "attention.spatial",
    "mscb{}.0.pconv1": "attention.blocks.{}.expand",
    "mscb{}.0.msdc.dwconvs": "attention.blocks.{}.scales",
    "mscb{}.0.pconv2": "attention.blocks.{}.project",
    "ucb{}.up_dwc.1": "up.{}.depthwise.0",
    "ucb{}.up_dwc.2": "up.{}.depthwise.1",
    "ucb{}.pwc.0": "up.{}.pointwise",
    "ag{}.W_g": "gates.{}.upsampled",
    "ag{}.W_x": "gates.{}.skip",
    "ag{}.psi": "gates.{}.score",
}
_PREFIXES = {
    "conv.": "adapter.",
    "out_head1.": "decoder.seg_layers.0.",
    "out_head2.": "decoder.seg_layers.1.",
    **{
        f"{their_line}.{their_part.format(stage + 1)}.": f"{our_line}.{our_part.format(stage)}."
        for their_line, our_line in _LINES.items()
        for their_part, our_part in _STAGE_PARTS.items()
        for stage in range(4)
    },
}


def load_published_edldnet(state_dict: Mapping[str, Tensor], *, deep_supervision: bool = False) -> EDLDNet:
    """Build an `EDLDNet`, in eval mode, that computes what the authors' network does with `state_dict`.

    Raises:
        InputError: If a key is missing or left over, or a tensor has another shape.
    """
    for key in ("conv.0.weight", "out_head1.weight"):
        if key not in state_dict:
            raise InputError(f"The weights aren't those of a published EDLDNet: {key} is missing.")
    network = EDLDNet(
        state_dict["conv.0.weight"].shape[1],
        state_dict["out_head1.weight"].shape[0],
        deep_supervision=deep_supervision,
        noise="multiplicative",
    )
    own = network.state_dict()
    weights: dict[str, Tensor] = {}
    leftover = []
    for key, value in state_dict.items():
        name = _rename(key)
        if name not in own or name in weights:
            leftover.append(key)
        elif name.endswith(".project.0.weight") and value.shape == own[name].shape:
            weights[name] = _absorb_shuffle(value)
        else:
            weights[name] = value
    load_exactly(network, weights, expected="a published EDLDNet", leftover=leftover)
    return network.eval()


def _rename(key: str) -> str | None:
    if key.startswith("backbone."):
        [in_timm] = checkpoint_filter_fn({key.removeprefix("backbone."): None}, None)
        return "encoder." + re.sub(r"^stages\.", "stages_", in_timm)
    return next((ours + key.removeprefix(theirs) for theirs, ours in _PREFIXES.items() if key.startswith(theirs)), None)


def _absorb_shuffle(weight: Tensor) -> Tensor:
    """Reorder the inputs of a (C, 2C, 1, 1) convolution so that it needs no channel shuffle with C groups before it."""
    return weight.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
