import hashlib
import json
import pickle
import re
import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import PIL.Image
import pytest
import SimpleITK as sitk
import torch
import torch.nn.functional as F
from helpers import (
    EDLDNET,
    LITE,
    QUICK,
    REPOSITORY,
    SPACING,
    command,
    disc,
    few_images,
    load,
    photograph,
    read_volume,
    run,
    same_weights,
    snapshot,
    stock_masks,
    trained,
    write_picture,
    write_volume,
)
from reference.seeded_weights import seeded_state_dict
from safetensors.torch import load_file

from nnunet_ext import Predictor, configure, export, import_edldnet, load_model, load_trained, predict_files
from nnunet_ext._utils.storage import write_json
from nnunet_ext.errors import InputError
from nnunet_ext.network_architectures import load_published_edldnet
from nnunet_ext.portable.format import portable
from nnunet_ext.workspace.folders import VARIABLES


def picture(seed):
    return np.where(disc(seed)[..., None], photograph(seed) // 4, 128 + photograph(seed) // 2).astype(np.uint8)


@pytest.fixture(scope="module")
def exported(built_once):
    """A baseline for colour pictures, and the mask that `nnUNetv2_predict` gives for `picture(0)`."""

    def build(root):
        for seed in range(5):
            write_picture(root / f"images/secret{seed}.png", picture(seed))
            write_picture(root / f"masks/secret{seed}.png", disc(seed))
        command(f"convert folder {root}/images {root}/masks -d 5 --labels '<b>*lesion*=255'")
        configure(5, "small", {**QUICK, "size": 32, "iterations_per_epoch": 10})
        trained("ExtBaseline", "small", 5).perform_actual_validation()
        command(f"export 5 -tr nnUNetTrainerExtBaseline -c small -o {root}/model")
        stock_masks(root, 5, "nnUNetTrainerExtBaseline", "small", [0], root / "nnUNet_raw/Dataset005_Custom/imagesTr")

    root = built_once("pictures", build)
    return root / "model", np.array(PIL.Image.open(root / "stock/secret0.png"))


@pytest.fixture
def model(exported, root):
    return shutil.copytree(exported[0], root / "model")


@pytest.mark.slow
def test_a_colleague_predicts_a_folder_as_it_is_without_variables(exported, root, monkeypatch):
    for variable in VARIABLES:
        monkeypatch.delenv(variable)
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    write_picture(root / "in/Läsion 1_0001.PNG", picture(0))
    write_picture(root / "in/alpha.png", np.dstack([picture(0), np.full((48, 64), 255, np.uint8)]))
    write_picture(root / "in/turned.png", np.rot90(picture(0)), exif=exif)
    write_picture(root / "in/grey.v2.JPG", picture(0)[..., 0])
    write_volume(root / "in/volume.nii.gz", np.ones((2, 8, 8), np.uint8))
    for name in ("broken.jpg", "phone.heic", "._alpha.png", "Thumbs.db", "notes.txt"):
        (root / "in" / name).write_text("no picture")
    before = snapshot(root / "in")
    printed = run(f"nnunet-ext predict -m {exported[0]} -i in -o out --overlay", cwd=root, succeeds=False)
    assert "3 of 7 cases failed" in printed and "Traceback" not in printed and snapshot(root / "in") == before
    assert all(words in printed for words in ("broken.jpg: unreadable", "phone.heic: isn't a PNG", "this is a volume"))
    names = ["Läsion 1_0001.png", "alpha.png", "turned.png", "grey.v2.png"]
    assert {path.name for path in (root / "out").iterdir()} == {
        *names,
        "overlays",
        "dataset.json",
        "predictions.csv",
        ".nnunet_ext",
    }
    assert set(np.unique(exported[1])) == {0, 1}
    assert all(np.array_equal(PIL.Image.open(root / "out" / name), exported[1]) for name in names[:3])
    assert all(PIL.Image.open(root / "out/overlays" / name).mode == "RGB" for name in names)


def test_making_a_model_portable_lists_each_networks_tensors_once(model):
    loaded, listings = load_model(model), []
    loaded.networks[0].register_state_dict_pre_hook(lambda *_: listings.append(1))
    assert same_weights(portable(loaded).networks[0], load_model(model).networks[0])
    assert len(listings) == 1


def test_inputs_are_never_overwritten_and_an_empty_folder_is_an_error(model, root):
    predictor = Predictor(load_model(model))
    (root / "in").mkdir()
    with pytest.raises(InputError, match="holds no PNG"):
        predict_files(predictor, root / "in", root / "out")
    write_picture(root / "in/a.png", picture(0))
    (root / "link").symlink_to(root / "in")
    before = snapshot(root / "in")
    for output in ("in", "link", "in/../in"):
        with pytest.raises(InputError, match="could replace inputs"):
            predict_files(predictor, root / "in/a.png", root / output)
    write_picture(root / "other/A.jpg", picture(0))
    with pytest.raises(InputError, match="would both give"):
        predict_files(predictor, [root / "in", root / "other"], root / "out")
    with pytest.raises(InputError, match="has 2 channels, and the model takes 3"):
        predictor.predict_arrays([picture(0)[..., :2]])
    assert snapshot(root / "in") == before and not (root / "out").exists()


def test_a_file_for_each_channel_is_one_case_and_a_lone_stain_is_refused(exported, root):
    model = replace(load_model(exported[0]), files_per_case=3)
    for channel in range(3):
        write_picture(root / f"in/cell_000{channel}.png", picture(0)[..., channel])
    [mask] = predict_files(Predictor(model), root / "in", root / "out", stock_names=False)
    assert mask.name == "cell.png" and np.array_equal(PIL.Image.open(mask), exported[1])
    model = replace(model, files_per_case=None)
    model.dataset_json["channel_names"] = {"0": "DAPI", "1": "actin", "2": "tubulin"}
    with pytest.raises(InputError, match="has 1 channels, and the model takes 3"):
        predict_files(Predictor(model), root / "in/cell_0001.png", root / "out", stock_names=False)


def test_a_model_names_no_case_and_no_path(exported):
    model = exported[0]
    assert {path.name for path in model.iterdir()} == {"model.json", "weights_0.safetensors", "README.md", "SHA256SUMS"}
    assert not any(
        word.encode() in content for content in snapshot(model).values() for word in ("secret", str(model.parent))
    )
    card = (model / "README.md").read_text()
    assert all(
        words in card for words in (r"\<b\>\*lesion\*", "iterations_per_epoch=10", "Isensee", "| 0 | 1 |", "32x32")
    )


@pytest.mark.parametrize(("trainer", "onnx"), [(EDLDNET, True), (LITE, False)])
def test_an_exported_ensemble_gives_nnunets_masks(results, trainer, onnx):
    folder = export(1, trainer, "learnt", results / "model", onnx=onnx)
    assert not any("noisy" in key for key in load_file(folder / "weights_1.safetensors"))
    assert not any(
        str(path).encode() in content
        for content in snapshot(folder).values()
        for path in (results, REPOSITORY, "site-packages")
    )
    images = few_images(results)
    stock = stock_masks(results, 1, trainer, "learnt", [0, 1], images)
    models = [load_model(folder)]
    if onnx:
        session = onnxruntime.InferenceSession(folder / "network.onnx")
        models.append(load_model(folder))
        del models[1].networks[1]
        models[1].networks[0].forward = lambda image: torch.from_numpy(session.run(None, {"image": image.numpy()})[0])
    for model in models:
        for path in predict_files(Predictor(model), images, results / "out", stock_names=False):
            assert np.mean(read_volume(path) == read_volume(stock / path.name.replace("_0000", ""))) >= 0.999
    with pytest.raises(InputError, match="exists"):
        export(1, trainer, "learnt", folder)


def test_postprocessing_travels_with_the_model(results):
    [run_folder] = results.glob(f"nnUNet_results/*/{EDLDNET}*")
    (run_folder / "crossval_results_folds_0_1").mkdir()
    steps = {"postprocessing_fns": ["remove_all_but_largest_component_from_segmentation"]}
    steps["postprocessing_kwargs"] = [{"labels_or_regions": [1, 2, 3], "background_label": 0}]
    write_json(run_folder / "crossval_results_folds_0_1/postprocessing.json", steps)
    heart = read_volume(next(few_images(results).iterdir()))
    two_hearts = np.concatenate([heart, np.full_like(heart, 120), heart], axis=2)
    models = (
        load_trained(1, EDLDNET, "learnt", folds=[0]),
        load_model(export(1, EDLDNET, "learnt", results / "m", folds=[0])),
    )
    raw, cleaned = (Predictor(model).predict_arrays([two_hearts], SPACING)[0] for model in models)
    assert 0 < np.count_nonzero(cleaned) < 0.8 * np.count_nonzero(raw) and np.array_equal(
        cleaned[cleaned > 0], raw[cleaned > 0]
    )


def test_the_card_of_a_model_that_postprocesses_gives_both_figures(results):
    [run_folder] = results.glob(f"nnUNet_results/*/{EDLDNET}*")
    [references] = results.glob("nnUNet_preprocessed/Dataset001*/gt_segmentations")
    for path in run_folder.glob("fold_0/validation/*.nii.gz"):  # perfect, but for an island of a ninth of the RV's size
        mask = sitk.ReadImage(references / path.name)
        labels = sitk.GetArrayFromImage(mask)
        labels.flat[: np.count_nonzero(labels == 1) // 9] = 1
        write_volume(path, labels, mask.GetSpacing(), mask.GetOrigin())
    record = {"postprocessing_fns": ["remove_all_but_largest_component_from_segmentation"]}
    record["postprocessing_kwargs"] = [{"labels_or_regions": [1, 2, 3]}]
    for key, value in ("input_folder", 0.5), ("postprocessed", 0.6):
        record[key] = {"mean": {label: {"Dice": value} for label in "123"}}
    (run_folder / "crossval_results_folds_0_1").mkdir()
    write_json(run_folder / "crossval_results_folds_0_1/postprocessing.json", record)
    card = (export(1, EDLDNET, "learnt", results / "m", folds=[0]) / "README.md").read_text()
    assert "| 0, with post-processing | 2 | 1.000 | 1.000 | 1.000 | 1.000 |" in card
    assert re.search(r"\| 0, without \| 2 \| 0.98\d \| 0.9[45]\d \| 1.000 \| 1.000 \|", card)
    shutil.rmtree(results / "nnUNet_preprocessed")
    shutil.rmtree(results / "nnUNet_raw")
    card = (export(1, EDLDNET, "learnt", results / "elsewhere", folds=[0]) / "README.md").read_text()
    assert "| with post-processing |  | 0.600 |" in card and "| without |  | 0.500 |" in card


def rewrite(model, change):
    """Edit the description as someone would who also updates its checksum."""
    path = model / "model.json"
    before, description = hashlib.sha256(path.read_bytes()).hexdigest(), load(path)
    change(description, description["plans"], description["plans"]["configurations"]["small"])
    path.write_text(json.dumps(description))
    sums = model / "SHA256SUMS"
    sums.write_text(sums.read_text().replace(before, hashlib.sha256(path.read_bytes()).hexdigest()))


@pytest.mark.parametrize(
    "change",
    [
        lambda d, p, c: d.update(trainer="nnUNetTrainerMine"),
        lambda d, p, c: p.update(image_reader_writer="os"),
        lambda d, p, c: p.update(label_manager="join"),
        lambda d, p, c: c.update(preprocessor_name="shutil"),
        lambda d, p, c: c.update(inherits_from="other"),
        lambda d, p, c: c.update(resampling_fn_probabilities="deepcopy"),
        lambda d, p, c: c.update(normalization_schemes=["np"]),
        lambda d, p, c: c["architecture"].update(network_class_name="collections.OrderedDict"),
        lambda d, p, c: c["architecture"]["arch_kwargs"].update(nonlin="builtins.print"),
    ],
)
def test_a_name_outside_the_allow_list_is_refused(model, change):
    rewrite(model, change)
    with pytest.raises(InputError, match="isn't on the list"):
        load_model(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, p, c: d.update(format=2), "format 2.*Upgrade"),
        (lambda d, p, c: c.pop("architecture"), "damaged"),
        (lambda d, p, c: d["dataset"]["labels"].update(extra=2), "doesn't fit"),
        (
            lambda d, p, c: d.update(trainer=EDLDNET) or c["nnunet_ext"].update(edldnet={"encoder": "hf-hub:a/b"}),
            "Unsupported encoder",
        ),
    ],
)
def test_a_newer_or_inconsistent_model_is_refused(model, change, message):
    rewrite(model, change)
    with pytest.raises(InputError, match=message):
        load_model(model)


@pytest.mark.parametrize("name", ["model.json", "weights_0.safetensors", "SHA256SUMS"])
@pytest.mark.parametrize("damage", ["missing", "cut off", "one byte"])
def test_a_damaged_model_is_refused(model, name, damage):
    content = bytearray((model / name).read_bytes())
    content[len(content) // 5] ^= 1
    (model / name).write_bytes(content[: len(content) // 2] if damage == "cut off" else content)
    if damage == "missing":
        (model / name).unlink()
    with pytest.raises(InputError, match=r"damaged|has no model\.json|valid JSON"):
        load_model(model)


@pytest.mark.slow
def test_the_published_checkpoint_sees_the_authors_window_size_and_axis_order(root):
    weights = seeded_state_dict()
    torch.save(weights, root / "best.pth")
    sitk.WriteImage(sitk.DICOMOrient(sitk.Image(8, 8, 4, sitk.sitkInt16), "RAS"), root / "img0001.nii.gz")
    assert command(f"import-edldnet {root}/best.pth -o {root}/model --like {root}/img0001.nii.gz") == 0
    model = load_model(root / "model")
    assert model.layout.letters == "RAS"
    assert model.dataset_json["labels"]["pancreas"] == 5 and model.mirror_axes is None
    volume = F.interpolate(400 * torch.randn(1, 1, 14, 14), 224, mode="bicubic")[0]
    with torch.no_grad():
        expected = load_published_edldnet(weights)(((volume.clamp(-125, 275) + 125) / 400).mT[None]).argmax(1).mT
    masks = Predictor(model).predict_arrays([volume.numpy(), np.ones((1, 300, 512))], (3, 0.7, 0.7))
    assert (
        len(expected.unique()) > 1 and np.mean(masks[0] == expected.numpy()) > 0.995 and masks[1].shape == (1, 300, 512)
    )

    (root / "code.pth").write_bytes(pickle.dumps({"conv.0.weight": print}))
    with pytest.raises(InputError, match="only tensors"):
        import_edldnet(root / "code.pth", root / "other")
    assert not (root / "other").exists()
