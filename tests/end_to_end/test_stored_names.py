"""These are written into trained models. If a test here fails, stored models no longer open: undo the change."""

import hashlib
from importlib import import_module

import pytest

from nnunet_ext import discovery, registry, settings
from nnunet_ext.network_architectures import EDLDNet, XCCNet
from nnunet_ext.planning import whole_images


def test_names_that_nnunet_looks_up():
    stored = {
        "nnUNetTrainerEDLDNet",
        "nnUNetTrainerXCCNet",
        "nnUNetTrainerXCCNetLite",
        "nnUNetTrainerExtBaseline",
        "WholeImagePreprocessor",
        "resize_slices",
        "AbdomenWindowNormalization",
    }
    provided = {name: module for names in discovery.PROVIDED.values() for name, module in names.items()}
    provided |= {network.trainer: network.trainer_module for network in registry.OURS}
    assert {getattr(import_module(provided[name]), name).__name__ for name in stored} == stored
    assert whole_images.configuration_keys(64)["resampling_fn_seg_kwargs"] == {"kind": "labels", "size": 64}


def test_schema_1_settings():
    stored = """
        epochs iterations_per_epoch validation_iterations batch_size patch_size size normalization schedule augmentation
        test_time_mirroring seed precision paper edldnet.encoder edldnet.encoder_weights edldnet.drop_path
        edldnet.learning_rate edldnet.weight_decay edldnet.noise edldnet.attention_gates edldnet.multiscale_attention
        edldnet.noisy_decoder xccnet.width xccnet.learning_rate xccnet.betas xccnet.variant
    """
    assert (settings.PLANS_KEY, settings.SCHEMA) == ("nnunet_ext", 1)
    assert set(stored.split()) <= settings.fields().keys()


@pytest.mark.parametrize(
    ("network", "options", "digest"),
    [(EDLDNet, {}, "fd1b4ec3aeb9903a"), (XCCNet, {}, "3ea7818c15035779"), (XCCNet, {"lite": True}, "e63845cec9a2c458")],
)
def test_state_dict_keys_and_shapes(network, options, digest):
    layout = sorted((key, tuple(value.shape)) for key, value in network(1, 9, **options).state_dict().items())
    assert hashlib.sha256(repr(layout).encode()).hexdigest().startswith(digest)
