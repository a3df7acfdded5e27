"""nnU-Net's own commands, as subprocesses, outside the checkout."""

import re

import numpy as np
import pytest
import torch
from helpers import REPOSITORY, load, read_volume, run, train_and_predict, trained
from safetensors.torch import load_file

from nnunet_ext import export
from nnunet_ext.datasets.phantom import write_phantom
from nnunet_ext.planning.configure import configure

SETTINGS = "edldnet.encoder=pvt_v2_b0 edldnet.encoder_weights=none epochs=1 iterations_per_epoch=3"


@pytest.mark.slow
def test_from_the_download_to_predictions(root):
    write_phantom(root / "download", patients=5, shape=(2, 40, 56))
    assert "nnUNetv2_plan_and_preprocess -d 27 -c 2d" in run("nnunet-ext convert acdc download -d 27", cwd=root)
    run("nnUNetv2_plan_and_preprocess -d 27 -c 2d -np 1 -npfp 1", nnUNet_n_proc_DA="1")
    run(f"nnunet-ext configure 27 --name 2d --set {SETTINGS} validation_iterations=1")
    fold = train_and_predict(root, 27, "2d", "nnUNetTrainerEDLDNet", nnUNet_n_proc_DA="1")
    held_out = load(root / "nnUNet_raw/Dataset027_ACDC/splits_final.json")[0]["val"]
    assert sorted(path.name for path in fold.glob("validation/*.gz")) == [f"{name}.nii.gz" for name in held_out]


@pytest.mark.slow
def test_fine_tuning_from_four_classes_to_two_regions_with_an_ignore_label(datasets):
    source = trained(dataset_id=2)
    configure(3, "quick", {"edldnet.learning_rate": 1e-9})
    options = f"-pretrained_weights {source.output_folder}/checkpoint_final.pth"
    fold = train_and_predict(datasets, 3, "quick", "nnUNetTrainerEDLDNet", options)
    tuned = torch.load(fold / "checkpoint_final.pth", weights_only=False)["network_weights"]
    for name, value in source.network.named_parameters():
        if ".seg_layers." in name:
            assert (len(value), len(tuned[name])) == (4, 2)
        else:
            torch.testing.assert_close(tuned[name], value.detach())


@pytest.mark.slow
def test_the_documented_third_network_on_whole_images_with_an_ignore_label(datasets, monkeypatch):
    example = re.search(r"```python\n(.*?)```", (REPOSITORY / "docs/adding-a-network.md").read_text(), re.DOTALL)[1]
    assert len(example.splitlines()) < 40
    (datasets / "mine").mkdir()
    (datasets / "mine/my_trainer.py").write_text(example)
    monkeypatch.setenv("nnUNet_extTrainer", str(datasets / "mine"))
    configure(2, "quick", {"size": 32, "normalization": "abdomen_window", "mynet.width": 5})
    fold = train_and_predict(datasets, 2, "quick", "nnUNetTrainerMyNet")
    assert torch.load(fold / "checkpoint_final.pth", weights_only=False)["current_epoch"] == 1

    model = export(2, "nnUNetTrainerMyNet", "quick", datasets / "model")
    assert load_file(model / "weights_0.safetensors")["body.2.weight"].shape == (5, 5, 3, 3)
    assert "mynet.width=5" in (model / "README.md").read_text()
    predict = f"nnunet-ext predict -m {model} -i {datasets}/nnUNet_raw/Dataset002_Variant/imagesTr -o {datasets}/own"
    run(predict)
    for path in datasets.glob("out/*.nii.gz"):
        assert np.mean(read_volume(path) == read_volume(datasets / "own" / path.name)) >= 0.999


@pytest.mark.slow
def test_a_refusal_is_one_line_without_a_traceback(datasets):
    printed = run("nnUNetv2_train 1 3d_fullres 0 -tr nnUNetTrainerXCCNet -device cpu", succeeds=False)
    assert "Error: '3d_fullres' is a 3D or cascade configuration" in printed and "Traceback" not in printed
    assert not (datasets / "nnUNet_results").exists()
