import numpy as np
import pytest
import torch
from helpers import REPOSITORY, TINY_ENCODER
from reference.seeded_weights import seeded_state_dict

from nnunet_ext.errors import InputError
from nnunet_ext.network_architectures import EDLDNet, load_published_edldnet


@pytest.fixture(scope="module")
def published():
    return seeded_state_dict()


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_computes_what_the_authors_network_does(published):
    expected = np.load(REPOSITORY / "tests/reference/edldnet_outputs.npz")
    image = torch.from_numpy(expected["image"])
    network = load_published_edldnet(published, deep_supervision=True)
    with torch.no_grad():
        maps = network(image)
        network.decoder.deep_supervision = False
        assert torch.equal(network(image), maps[0])
    for name, logits in zip(["clean_stride4", "clean_stride8", "noisy_stride4", "noisy_stride8"], maps, strict=True):
        np.testing.assert_allclose(logits[..., 1::3, 1::3], expected[name], atol=1e-3, rtol=0)
    assert count(network) == 28_678_644
    assert count(network) - count(network.decoder.noisy) == 26_765_129


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("decoder_noisy.sab.conv.weight", None, "1 missing"),
        ("conv.0.weight", None, "conv.0.weight is missing"),
        ("out_head3.weight", torch.zeros(1), r"1 left over \(such as out_head3.weight"),
        ("backbone.head.weight", torch.zeros(1), r"1 left over \(such as backbone.head.weight"),
        ("decoder.mscb1.0.pconv2.0.weight", torch.zeros(3), "1 of another shape"),
    ],
)
def test_a_checkpoint_of_another_layout_is_refused(published, key, value, message):
    weights = {name: tensor for name, tensor in {**published, key: value}.items() if tensor is not None}
    with pytest.raises(InputError, match=message):
        load_published_edldnet(weights)


def test_additive_noise_is_drawn_per_sample_and_multiplicative_per_batch():
    features = torch.full((2, 64, 8, 8), 10.0)
    added = EDLDNet(1, 2, encoder=TINY_ENCODER).decoder.perturb(features) - 10
    factor = EDLDNet(1, 2, encoder=TINY_ENCODER, noise="multiplicative").decoder.perturb(features) / 10 - 1
    for noise in (added, factor):
        assert -0.3001 < noise.min() < -0.29 and 0.29 < noise.max() < 0.3001
    assert not torch.equal(added[0], added[1])
    assert torch.equal(factor[0], factor[1])


def test_noise_reaches_only_the_noisy_decoder_and_only_in_training():
    network = EDLDNet(1, 2, encoder=TINY_ENCODER, drop_path=0, deep_supervision=True)
    image = torch.randn(2, 1, 64, 64)
    assert list(map(torch.equal, network(image), network(image))) == [True, True, False, False]
    network.eval()
    assert list(map(torch.equal, network(image), network(image))) == [True] * 4


@pytest.mark.parametrize("channels", [1, 2])
def test_the_adapter_hides_no_intensities_whatever_the_seed(channels):
    for seed in range(20):
        torch.manual_seed(seed)
        adapted = EDLDNet(channels, 2, encoder=TINY_ENCODER).adapter(torch.randn(1, channels, 32, 32))
        assert adapted.any(1).all()


def test_prediction_skips_the_noisy_decoder():
    network = EDLDNet(3, 2, encoder=TINY_ENCODER)
    network.decoder.noisy.register_forward_hook(lambda *_: pytest.fail("the noisy decoder ran"))
    assert network(torch.zeros(2, 3, 32, 32)).shape == (2, 2, 32, 32)
    assert network.adapter is None


@pytest.mark.parametrize(
    ("encoder", "reason"),
    [
        ("swin_tiny_patch4_window7_224", "only one image size"),
        ("mambaout_femto", "channels-last"),
        ("convmixer_768_32", "Unsupported"),
        ("resnet19", "no model of that name"),
        ("resnet18.nonsense", "no weights with that tag"),
        ("hf-hub:timm/resnet18.a1_in1k", "no model of that name"),
        ("densenet121", "drop_path=0"),
    ],
)
def test_an_unsupported_encoder_is_refused(encoder, reason):
    with pytest.raises(InputError, match=reason):
        EDLDNet(1, 2, encoder=encoder)
