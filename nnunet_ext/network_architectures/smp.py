"""Any decoder of segmentation_models.pytorch on a timm encoder, under the contract of our own networks."""

import torch
from torch import Tensor, nn

from nnunet_ext.errors import InputError, optional
from nnunet_ext.network_architectures.encoders import pretrained_configuration
from nnunet_ext.network_architectures.sizing import pad_to_stride, to_image_size

_STRIDES = {"pan": 128}
"""Of the architectures that pool their deepest map further. The others need multiples of 32."""


class SMPNetwork(nn.Module):
    """Turns (B, C, H, W) images of any size into (B, K, H, W) logits. It has random weights, and downloads nothing."""

    def __init__(self, input_channels: int, num_classes: int, *, architecture: str, encoder: str) -> None:
        super().__init__()
        smp = optional("segmentation_models_pytorch", "smp")
        pretrained_configuration(encoder)  # refuses a name that would make timm look online
        self._pairing = f"{architecture} with the encoder {encoder}"
        self._stride = _STRIDES.get(architecture, 32)
        try:
            self.body = smp.create_model(architecture, f"tu-{encoder}", None, input_channels, num_classes)
        except Exception as error:  # SMP and timm refuse in many ways
            raise self._unsupported(error) from error
        # -pretrained_weights skips keys that contain ".seg_layers.", so the number of classes may change.
        self.head = nn.ModuleDict({"seg_layers": self.body.segmentation_head})
        self.body.segmentation_head = nn.Identity()

    @property
    def encoder(self) -> nn.Module:
        """The timm model."""
        return self.body.encoder.model

    def forward(self, image: Tensor) -> Tensor:
        return to_image_size(self.head["seg_layers"](self.body(pad_to_stride(image, self._stride))), image, 1)

    def check_runs(self) -> None:
        """Raise `InputError` for a pairing that builds, but fails on a three-channel image."""
        try:
            with torch.no_grad():
                self.eval()(torch.zeros(1, 3, 64, 96))
        except Exception as error:
            raise self._unsupported(error) from error

    def _unsupported(self, error: Exception) -> InputError:
        return InputError(f"SMP can't make {self._pairing} ({error}). The ResNets, such as resnet34, work with all.")
