"""The networks, as plain torch modules. They build without any download and know nothing of nnU-Net."""

from nnunet_ext.network_architectures.edldnet import EDLDNet
from nnunet_ext.network_architectures.edldnet_checkpoint import load_published_edldnet
from nnunet_ext.network_architectures.xccnet import XCCNet

__all__ = ["EDLDNet", "XCCNet", "load_published_edldnet"]
