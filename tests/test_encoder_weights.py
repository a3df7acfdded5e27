import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import timm
import torch
from helpers import TINY_ENCODER, make_trainer, predictor_of, run, same_weights, trained
from nnunetv2.run.run_training import maybe_load_checkpoint
from reference.seeded_weights import seeded_state_dict
from safetensors.torch import save, save_file

from nnunet_ext import encoder_weights
from nnunet_ext.errors import InputError
from nnunet_ext.network_architectures import load_published_edldnet
from nnunet_ext.network_architectures.encoders import create_encoder
from nnunet_ext.planning.configure import configure

REMEDIES = r"(?s)nnunet-ext download.*encoder_weights=FILE.*encoder_weights=none"
COMMIT = "0" * 40


def whole_model(name):
    model = timm.create_model(name)
    for value in model.state_dict().values():
        if value.is_floating_point():
            value.uniform_(0.01, 0.1)
    return model


@pytest.fixture
def cache(datasets):
    """Weights in the layout of the Hugging Face cache, and a configuration that asks for them."""
    weights = whole_model(TINY_ENCODER).state_dict()
    repository = datasets / "hub/models--timm--test_resnet.r160_in1k"
    file = repository / "snapshots" / COMMIT / "model.safetensors"
    file.parent.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    save_file(weights, file)
    configure(1, "quick", {"edldnet.encoder_weights": "imagenet"})
    return file, weights


@pytest.mark.parametrize("initialized_first", [False, True])
def test_a_new_training_starts_from_the_cached_values(cache, initialized_first):
    trainer = make_trainer()
    if initialized_first:
        trainer.initialize()
    trainer.on_train_start()
    assert all(torch.equal(value, cache[1][key]) for key, value in trainer.network.encoder.state_dict().items())


@pytest.mark.slow
def test_resuming_validating_fine_tuning_and_predicting_need_no_cache(cache):
    first = trained()
    cache[0].unlink()
    assert same_weights(predictor_of(first).network, first.network)

    validating = make_trainer()
    maybe_load_checkpoint(validating, False, True)
    validating.perform_actual_validation()
    resumed = make_trainer(continue_training=True)
    maybe_load_checkpoint(resumed, True, False)
    fine_tuned = make_trainer(fold=1)
    maybe_load_checkpoint(fine_tuned, False, False, f"{first.output_folder}/checkpoint_final.pth")
    for trainer in (resumed, fine_tuned):
        trainer.on_train_start()
        assert same_weights(trainer.network.encoder, first.network.encoder)


@pytest.mark.parametrize("damage", [os.unlink, lambda file: os.truncate(file, 999)])
def test_without_weights_training_stops_and_names_the_remedies(cache, datasets, damage):
    damage(cache[0])
    with pytest.raises(InputError, match=REMEDIES):
        trained()
    assert not list(datasets.glob("nnUNet_results/**/*.json"))


@pytest.mark.slow
def test_a_file_is_found_from_any_folder_and_prediction_doesnt_need_it(datasets, monkeypatch):
    weights = whole_model(TINY_ENCODER).state_dict()
    torch.save({"state_dict": {f"module.{key}": value for key, value in weights.items()}}, datasets / "mine.pth")
    monkeypatch.chdir(datasets)
    configure(1, "quick", {"edldnet.encoder_weights": "mine.pth"})
    monkeypatch.chdir(datasets / "phantom")
    trainer = trained()
    torch.testing.assert_close(
        trainer.network.encoder.layer1[0].conv1.weight, weights["layer1.0.conv1.weight"], atol=1e-3, rtol=0
    )
    (datasets / "mine.pth").unlink()
    assert same_weights(predictor_of(trainer).network, trainer.network)


@pytest.mark.parametrize("name", ["pvt_v2_b0", "resnet18", "convnext_atto"])
def test_timms_layout_gives_timms_features(tmp_path, name):
    model = whole_model(name).eval()
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    encoder, _ = create_encoder(name)
    encoder_weights.load(encoder, name, str(tmp_path / "model.safetensors"))
    image = torch.randn(1, 3, 32, 32)
    torch.testing.assert_close(encoder.eval()(image)[-1], model.forward_features(image))


@pytest.mark.slow
def test_the_pvt_authors_layout_loads(tmp_path):
    published = seeded_state_dict()
    weights = {key.removeprefix("backbone."): value for key, value in published.items() if key.startswith("backbone.")}
    torch.save({**weights, "head.weight": torch.zeros(1000, 512), "head.bias": torch.zeros(1000)}, tmp_path / "b2.pth")
    encoder, _ = create_encoder("pvt_v2_b2")
    encoder_weights.load(encoder, "pvt_v2_b2", str(tmp_path / "b2.pth"))
    assert same_weights(encoder, load_published_edldnet(published).encoder)


class RunsCode:
    def __reduce__(self):
        return pytest.fail, ("the file's code ran",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda own: timm.create_model("resnet18").state_dict(), "left over"),  # a superset, with the same shapes
        (lambda own: {key: value for key, value in own.items() if key != "bn1.running_var"}, "1 missing"),
        (lambda own: {}, "missing"),
        (lambda own: {"network_weights": own}, "-pretrained_weights"),
        (lambda own: RunsCode(), "only tensors"),
    ],
)
def test_a_file_that_doesnt_fit_is_refused(tmp_path, content, message):
    torch.save(content(timm.create_model("resnet10t").state_dict()), tmp_path / "other.pth")
    with pytest.raises(InputError, match=message):
        encoder_weights.load(create_encoder("resnet10t")[0], "resnet10t", str(tmp_path / "other.pth"))


@pytest.mark.slow
@pytest.mark.parametrize("transient_errors", [(), (429, 503)])
def test_download_fills_the_cache(transient_errors):
    content, statuses = save({"weight": torch.ones(3)}), iter(transient_errors)

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(next(statuses, 200) if self.path.endswith(".safetensors") else 200)
            for name, value in {"X-Repo-Commit": COMMIT, "ETag": '"1"', "Content-Length": len(content)}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        run("nnunet-ext download", HF_HUB_OFFLINE="0", HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert encoder_weights.cached("pvt_v2_b2").read_bytes() == content


def test_a_hub_that_never_answers_is_asked_only_once(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/file"
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr(encoder_weights.hub, "hf_hub_url", lambda *_: url)
        monkeypatch.setattr(encoder_weights.hub, "hf_hub_download", lambda *_: pytest.fail("it would retry"))
        monkeypatch.setattr(encoder_weights, "_PROBE_TIMEOUT_SECONDS", 0.2)
        with pytest.raises(InputError, match=REMEDIES):
            encoder_weights.fetch("pvt_v2_b2")
