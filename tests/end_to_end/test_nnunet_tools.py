"""nnU-Net's other tools, through their commands' entry points, on results of both networks."""

import shlex
import shutil
import sys
from importlib.metadata import entry_points

import numpy as np
from helpers import command, load, read_volume

NETWORKS = ("nnUNetTrainerEDLDNet", "nnUNetTrainerXCCNetLite")


def test_best_configuration_ensembling_postprocessing_and_zip(results, monkeypatch):
    def stock(words):
        monkeypatch.setattr(sys, "argv", shlex.split(words))
        entry_points(group="console_scripts")[sys.argv[0]].load()()

    monkeypatch.chdir(results)
    folder, images = results / "nnUNet_results/Dataset001_ACDC", "nnUNet_raw/Dataset001_ACDC/imagesTr"
    stock(f"nnUNetv2_find_best_configuration 1 -c learnt -tr {' '.join(NETWORKS)} -f 0 1 -np 1")
    information = load(folder / "inference_information.json")
    assert len(information["all_results"]) == 3

    for trainer in NETWORKS:
        command(f"predict -i {images} -o {trainer} -d 1 -c learnt -tr {trainer} -f 0 1 --save_probabilities")
    stock(f"nnUNetv2_ensemble -i {' '.join(NETWORKS)} -o ensemble -np 1")
    plans = f"{NETWORKS[0]}/plans.json"
    steps = information["best_model_or_ensemble"]["postprocessing_file"]
    stock(f"nnUNetv2_apply_postprocessing -i ensemble -o clean -pp_pkl_file {steps} -plans_json {plans} -np 1")
    assert len(list(results.glob("clean/*.nii.gz"))) == 10

    for trainer in NETWORKS:
        stock(f"nnUNetv2_export_model_to_zip -d 1 -o {trainer}.zip -c learnt -tr {trainer} -f 0 1")
    shutil.rmtree(folder)
    for trainer in NETWORKS:
        stock(f"nnUNetv2_install_pretrained_model_from_zip {trainer}.zip")
        command(f"predict -i {images} -o installed -d 1 -c learnt -tr {trainer} -f 0 1")
        for path in results.glob(f"{trainer}/*.nii.gz"):
            assert np.array_equal(read_volume(path), read_volume(results / "installed" / path.name))
