"""timm's Muon, repaired for a schedule, a resumed run and the CPU."""

from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from timm.optim import muon
from torch.optim.adamw import adamw

from nnunet_ext.compat.torch_internals import multiplies_in_bfloat16


class Muon(muon.Muon):
    """Muon for weight matrices and convolutions, and AdamW for the other parameters and for `use_fallback` groups."""

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            group["adamw_lr"] = group["lr"]  # timm keeps AdamW's rate apart, where no schedule would reach it
        device = self.param_groups[0]["params"][0].device
        with ExitStack() as repairs:
            if not multiplies_in_bfloat16(device):  # which timm fixes, and is several times slower where it is emulated
                in_float32 = partial(muon.zeropower_via_newtonschulz, dtype=torch.float32)
                repairs.enter_context(patch.object(muon, "zeropower_via_newtonschulz", in_float32))
            if device.type == "cpu":
                repairs.enter_context(patch.object(muon, "adamw", _fused_adamw))
            return super().step(closure)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # nnU-Net loads a whole checkpoint onto the GPU, where each reading of a counter would wait for the device.
        for state in self.state.values():
            if "step" in state:
                state["step"] = state["step"].cpu()


def _fused_adamw(*tensors: Any, caution: bool, max_lr: float | None, **options: Any) -> None:
    """torch's AdamW, which passes over the weights once. It lacks two of timm's options, which its Muon leaves off."""
    options["fused"] = True
    adamw(*tensors, **options)
