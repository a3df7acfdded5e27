"""Rivals from segmentation_models.pytorch. Three of them also go through the networks' contract suite."""

from typing import get_args

import pytest
import timm
import torch
from helpers import TINY_ENCODER, make_trainer, predictor_of, same_weights, trained

from nnunet_ext import configure, export, load_model
from nnunet_ext.errors import InputError
from nnunet_ext.network_architectures.smp import SMPNetwork
from nnunet_ext.registry.smp import Architecture


@pytest.mark.slow
@pytest.mark.parametrize("architecture", get_args(Architecture))
def test_every_architecture_takes_any_size_and_trains_every_parameter(architecture):
    network = SMPNetwork(2, 3, architecture=architecture, encoder=TINY_ENCODER)
    logits = network(torch.randn(2, 2, 40, 56))
    logits.square().mean().backward()
    assert logits.shape == (2, 3, 40, 56)
    assert [name for name, value in network.named_parameters() if value.requires_grad and value.grad is None] == []


@pytest.mark.slow
def test_it_starts_from_colour_weights_trains_and_is_exported(datasets):
    source = timm.create_model(TINY_ENCODER)
    torch.save(source.state_dict(), file := datasets / "encoder.pth")
    configure(1, "quick", {"smp.architecture": "fpn", "smp.encoder": TINY_ENCODER, "smp.encoder_weights": str(file)})
    trainer = make_trainer("SMP")
    trainer.initialize()
    assert trainer.load_initial_weights(trainer.network) == "encoder from a file"
    torch.testing.assert_close(trainer.network.encoder.conv1[0].weight, source.conv1[0].weight.sum(1, keepdim=True))

    trainer = trained("SMP")
    assert same_weights(predictor_of(trainer).network, trainer.network)
    folder = export(1, "nnUNetTrainerSMP", "quick", datasets / "model")
    assert load_model(folder).channels == 1
    assert not any("encoder.pth" in path.read_text("utf-8") for path in [*folder.glob("*.json"), *folder.glob("*.md")])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"smp.encoder": "tu-resnet18"}, "timm has no model"),
        ({"smp.architecture": "deeplabv3plus", "smp.encoder": "pvt_v2_b0"}, "can't make deeplabv3plus with"),
        ({"smp.architecture": "U-Net++"}, "unetplusplus"),
    ],
)
def test_what_cant_be_built_is_refused_by_configure(datasets, settings, message):
    with pytest.raises(InputError, match=message):
        configure(1, "rival", settings)
