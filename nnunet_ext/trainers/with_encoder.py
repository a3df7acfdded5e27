"""What the trainers of networks with a timm encoder share."""

from typing import Any, ClassVar

import torch

from nnunet_ext.registry import Network
from nnunet_ext.trainers.base import nnUNetTrainerExtBase


class TrainerWithEncoder(nnUNetTrainerExtBase):
    """Fills the network's `encoder`, and trains with AdamW, both as the network's own settings say."""

    network_record: ClassVar[Network]
    """Its settings are an `EncoderSection` that also has `learning_rate` and `weight_decay`."""

    def build_optimizer(self) -> torch.optim.Optimizer:
        own = self.settings.section(self.network_record.section)
        return torch.optim.AdamW(
            self.network.parameters(), own.learning_rate, weight_decay=own.weight_decay, fused=True
        )

    def load_initial_weights(self, network: Any) -> str | None:
        own = self.settings.section(self.network_record.section)
        if path := own.load_into(network.encoder):
            self.print_to_log_file(f"The encoder starts from {path}")
        return own.pretraining
