import doctest
import json
import multiprocessing
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import PIL.Image
import SimpleITK as sitk
import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.run.run_training import get_trainer_from_args, maybe_load_checkpoint

import nnunet_ext
from nnunet_ext import cli
from nnunet_ext.datasets.phantom import write_phantom
from nnunet_ext.datasets.sources import acdc
from nnunet_ext.datasets.writer import write_dataset
from nnunet_ext.experiments.scheduling import worker
from nnunet_ext.imaging.image import Image
from nnunet_ext.imaging.volumes import simpleitk_grid

REPOSITORY = Path(__file__).parents[1]
CPU = torch.device("cpu")
EDLDNET, LITE = "nnUNetTrainerEDLDNet", "nnUNetTrainerXCCNetLite"
SPACING = (10, 1.5, 1.5)
TINY_ENCODER = "test_resnet"
QUICK = {
    "epochs": 1,
    "iterations_per_epoch": 2,
    "validation_iterations": 1,
    "batch_size": 2,
    "test_time_mirroring": False,
    "edldnet.encoder": TINY_ENCODER,
    "edldnet.encoder_weights": "none",
    "xccnet.width": 8,
}


def run(command, *, succeeds=True, cwd=None, **variables):
    """Run an installed command, and return what it printed."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **variables}
    result = subprocess.run(shlex.split(command), capture_output=True, text=True, env=environment, cwd=cwd, timeout=900)
    assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
    return result.stdout + result.stderr


def train_and_predict(root, dataset_id, configuration, trainer, options="", device="cpu", **variables):
    """Returns the fold's folder, after checking that prediction gives the final validation's masks."""
    [raw] = root.glob(f"nnUNet_raw/Dataset{dataset_id:03d}*")
    run(
        f"nnUNetv2_train {dataset_id} {configuration} 0 -tr {trainer} -device {device} {options}", cwd=root, **variables
    )
    model = f"-d {dataset_id} -c {configuration} -f 0 -tr {trainer}"
    run(f"nnUNetv2_predict -i {raw}/imagesTr -o out {model} -device {device} -npp 0 -nps 0", cwd=root, **variables)
    fold = root / "nnUNet_results" / raw.name / f"{trainer}__nnUNetPlans__{configuration}/fold_0"
    assert len(load(fold / "validation/summary.json")["metric_per_case"]) == 2
    for path in fold.glob("validation/*.nii.gz"):
        assert np.mean(read_volume(path) == read_volume(root / "out" / path.name)) >= 0.999
    return fold


def load(path):
    return json.loads(Path(path).read_text())


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def read_volume(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(str(path)))


def convert_from_simpleitk(volume):
    return Image(sitk.GetArrayFromImage(volume), simpleitk_grid(volume).geometry)


def write_volume(path, array, spacing=(0.8, 0.8, 3.0), origin=(1.0, 2.0, 3.0)):
    volume = sitk.GetImageFromArray(array, isVector=False)
    volume.SetSpacing(spacing)
    volume.SetOrigin(origin)
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(volume, str(path))


def write_picture(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(array).save(path, **options)


def photograph(seed, shape=(48, 64, 3)):
    return np.random.default_rng(seed).integers(1, 256, shape, dtype=np.uint8)


def disc(seed=0, shape=(48, 64), radius=12):
    rows, columns = np.indices(shape)
    return np.hypot(rows - shape[0] / 2 - seed % 3, columns - shape[1] / 2 + seed % 7) < radius


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def convert_phantom(root, dataset_id):
    write_phantom(root / "phantom", patients=5, shape=(2, 40, 56))
    return write_dataset(acdc.describe(root / "phantom", "cv"), dataset_id).folder


def add_variant(root, dataset_id, *, regions):
    """Data set 1 with two channels, a strip to ignore, and possibly regions."""
    folder = root / "nnUNet_raw" / f"Dataset{dataset_id:03d}_Variant"
    shutil.copytree(root / "nnUNet_raw/Dataset001_ACDC", folder)
    for path in list((folder / "imagesTr").iterdir()):
        shutil.copy(path, str(path).replace("_0000.", "_0001."))
    for path in (folder / "labelsTr").iterdir():
        labels = read_volume(path)
        labels[:, :6] = 4
        write_volume(path, labels, (1.5, 1.5, 10.0), (0.0, 0.0, 0.0))
    description = load(folder / "dataset.json")
    description["channel_names"]["1"] = "second"
    if regions:
        description["labels"] = {"background": 0, "heart": [1, 2, 3], "LV": [3]}
        description["regions_class_order"] = [1, 3]
    description["labels"]["ignore"] = 4
    (folder / "dataset.json").write_text(json.dumps(description))


def plans_file(root, dataset_id=1):
    return next(root.glob(f"nnUNet_preprocessed/Dataset{dataset_id:03d}*/nnUNetPlans.json"))


def edit_plans(root, name, keys):
    """Change a configuration of data set 1 as a user would in an editor."""
    plans = load(plans_file(root))
    plans["configurations"].setdefault(name, {}).update(keys)
    plans_file(root).write_text(json.dumps(plans))


def make_trainer(network="EDLDNet", configuration="quick", dataset_id=1, *, fold=0, device=CPU, **options):
    name = f"nnUNetTrainer{network}"
    return get_trainer_from_args(str(dataset_id), configuration, fold, name, device=device, **options)


def trained(*arguments, **options):
    trainer = make_trainer(*arguments, **options)
    trainer.run_training()
    return trainer


def resumed(*arguments, **options):
    """As after `--c`, before the training goes on."""
    trainer = make_trainer(*arguments, continue_training=True, **options)
    maybe_load_checkpoint(trainer, True, False)
    return trainer


def command(words):
    """Run `nnunet-ext` in this process. Returns the exit status."""
    try:
        cli.run(shlex.split(words), exit_on_error=False)
    except SystemExit as stop:
        return stop.code or 0
    return 0


def predictor_of(trainer):
    predictor = nnUNetPredictor(device=trainer.device, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, [trainer.fold])
    return predictor


def same_weights(first, second):
    pairs = zip(first.state_dict().items(), second.state_dict().items(), strict=True)
    return all(key == other_key and torch.equal(value, other) for (key, value), (other_key, other) in pairs)


def use_folders(monkeypatch, root):
    for variable in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"):
        monkeypatch.setenv(variable, str(root / variable))


def use_threads(monkeypatch):
    """Each process that nnU-Net spawns takes seconds to import torch. Tests that run its commands keep them."""
    monkeypatch.setattr(multiprocessing.get_context("spawn"), "Pool", ThreadPool, raising=False)
    monkeypatch.setattr("nnunetv2.utilities.utils.Pool", lambda processes: ThreadPool(1))


def stock_masks(root, dataset_id, trainer, configuration, folds, images, previous=None, device=CPU, **options):
    [folder] = root.glob(f"nnUNet_results/Dataset{dataset_id:03d}*/{trainer}__nnUNetPlans__{configuration}")
    predictor = nnUNetPredictor(device=device, allow_tqdm=False, **options)
    predictor.initialize_from_trained_model_folder(str(folder), folds)
    (root / "stock").mkdir(exist_ok=True)
    predictor.predict_from_files_sequential(
        str(images), str(root / "stock"), True, folder_with_segs_from_prev_stage=previous
    )
    return root / "stock"


def assert_same_masks(ours, stock):
    names = sorted(path.name for path in stock.glob("*.nii.gz"))
    assert names and names == sorted(path.name for path in ours.glob("*.nii.gz"))
    first, second = (np.stack([read_volume(folder / name) for name in names]) for folder in (ours, stock))
    assert len(np.unique(second)) > 1 and np.mean(first == second) >= 0.999
    assert sitk.ReadImage(ours / names[0]).GetSpacing() == sitk.ReadImage(stock / names[0]).GetSpacing()


def few_images(root, dataset_id=1):
    [raw] = root.glob(f"nnUNet_raw/Dataset{dataset_id:03d}*")
    return shutil.copytree(raw / "imagesTr", root / "in", ignore=shutil.ignore_patterns("patient00[2-5]*"))


def in_this_process(job, device, gpus, variables):
    worker._work(job, device, gpus)
    return subprocess.Popen([sys.executable, "-S", "-c", ""], stdin=subprocess.PIPE)


def run_example(name, **names):
    """Run the example in the docstring of one of the package's public names."""
    thing = getattr(nnunet_ext, name)
    example = doctest.DocTestParser().get_doctest(thing.__doc__, {"nnunet_ext": nnunet_ext, **names}, name, None, 0)
    runner, failures = doctest.DocTestRunner(_AfterNnunetsOutput(), verbose=False), []
    runner.run(example, out=failures.append)
    assert example.examples and not failures, "".join(failures)


class _AfterNnunetsOutput(doctest.OutputChecker):
    """nnU-Net prints as it plans and preprocesses, so only the end of the output is the example's."""

    def check_output(self, want, got, flags):
        return f"\n{got}".endswith(f"\n{want}")


@contextmanager
def disk_with_room_for(size):
    """No file can grow past so many bytes. A test must skip Windows, which has no such limit."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def restored(path, target, letters):
    """Save a volume again in another storage order, such as RAS, by SimpleITK."""
    target.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(path), letters), target)
    return target
