"""Each test fails when nnU-Net or torch changes what one of our patches rests on, or no longer needs it."""

import ast
import inspect
import multiprocessing
import re
from types import SimpleNamespace

import pytest
import timm
import torch
from helpers import REPOSITORY
from nnunetv2.evaluation import evaluate_predictions
from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import DatasetFingerprintExtractor
from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities import utils
from torch import nn

from nnunet_ext.compat import torch_internals, training
from nnunet_ext.compat.planning import planning
from nnunet_ext.compat.pools import list_channel_files
from nnunet_ext.compat.prediction import tile_windows
from nnunet_ext.workspace.dataset import StoredDataset
from nnunet_ext.workspace.splits import Splits


def names_used_by(function):
    return set(inspect.unwrap(function).__code__.co_names)


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (nnUNetTrainer.initialize, "SyncBatchNorm convert_sync_batchnorm _build_loss _do_i_compile"),
        (nnUNetTrainer.get_dataloaders, "_get_deep_supervision_scales get_allowed_n_proc_DA"),
        (nnUNetTrainer.on_train_start, "save_json"),
        (nnUNetTrainer.perform_actual_validation, "do_split"),
        (nnUNetTrainer.on_epoch_end, "logger plot_progress_png"),
        (
            nnUNetTrainer.perform_actual_validation,
            "nnUNetPredictor multiprocessing get_context default_num_processes export_prediction_from_logits",
        ),
        (evaluate_predictions.compute_metrics_on_folder, "multiprocessing get_context"),
        (DatasetFingerprintExtractor.run, "multiprocessing get_context"),
        (DefaultPreprocessor.run, "multiprocessing get_context"),
        (ExperimentPlanner.__init__, "_maybe_copy_splits_file"),
        (utils.get_filenames_of_train_images_and_targets, "create_lists_from_splitted_dataset_folder"),
        (nnUNetPredictor.predict_sliding_window_return_logits, "_internal_get_sliding_window_slicers"),
    ],
)
def test_nnunet_still_uses_the_names_that_we_replace(function, names):
    assert set(names.split()) <= names_used_by(function)


def test_nnunet_still_writes_json_in_place(root):
    (root / "plans.json").write_text("{}")
    with training.atomic_json(), pytest.raises(TypeError):
        training.STOCK_MODULE.save_json({"a": object()}, root / "plans.json")
    assert (root / "plans.json").read_text() == "{}"
    with pytest.raises(TypeError):
        training.STOCK_MODULE.save_json({"a": object()}, root / "plans.json")
    assert (root / "plans.json").read_text() != "{}"


def test_the_planner_still_crashes_on_edited_folds_and_without_workers(datasets):
    stored = StoredDataset.find(1)
    with pytest.raises(RuntimeError, match="positive"):
        ExperimentPlanner(1).plan_experiment()
    Splits(stored.splits().folds[::-1]).write(stored.splits_file)
    with pytest.raises(AssertionError):
        ExperimentPlanner(1)
    with planning():
        assert "2d" in ExperimentPlanner(1).plan_experiment()["configurations"]


def test_channel_files_are_listed_as_nnunet_lists_them(root):
    for name in (
        "a_0001.png",
        "a_0000.png",
        "a_0000_0000.png",
        "a.b_0000.png",
        "a_000.png",
        "a_0002.jpg",
        "c_0000.png",
    ):
        (root / name).touch()
    (root / "a_0003.png").mkdir()
    arguments = str(root), ".png", ["a_0000", "a", "a.b", "absent"]
    assert list_channel_files(*arguments) == utils.create_lists_from_splitted_dataset_folder(*arguments)


def test_timm_still_uses_torch_jit_interface():
    assert "@torch.jit.interface" in inspect.getsource(timm.models.hrnet)


def test_torchs_conversion_still_drops_timms_activation():
    def converted():
        return nn.SyncBatchNorm.convert_sync_batchnorm(timm.layers.BatchNormAct2d(1)).eval()(-torch.ones(1, 1, 1, 1))

    assert converted() < 0
    with training.timms_sync_batchnorm():
        assert converted() == 0


def test_tiles_cover_each_slice_and_overlap_by_half():
    predictor = nnUNetPredictor(device=torch.device("cpu"))
    predictor.configuration_manager = SimpleNamespace(patch_size=[4, 4])
    windows = tile_windows(predictor, (1, 4, 8))
    assert windows == [(slice(None), 0, slice(0, 4), slice(start, start + 4)) for start in (0, 2, 4)]


def test_a_compiled_network_is_unwrapped_and_its_failure_is_recognised():
    network = nn.Conv2d(1, 1, 1)
    compiled = torch.compile(nn.Sequential(network, nn.ReLU()), backend=lambda *_: 1 / 0)
    assert torch_internals.without_compilation(compiled)[0] is torch_internals.without_compilation(network) is network
    broken = torch.compile(lambda x: x + 1, backend=lambda *_: 1 / 0)
    with pytest.raises(torch_internals.compilation_error()):
        broken(torch.ones(1))


def test_copies_are_independent():
    tensors = [torch.ones(2), torch.zeros(3)]
    copies = torch_internals.copies_of(tensors)
    tensors[0] += 1
    torch_internals.restore(tensors, copies)
    assert tensors[0].tolist() == [1, 1]


def test_a_loaders_workers_stop_while_it_is_still_referred_to():
    running = iter(torch.utils.data.DataLoader(range(99), num_workers=1, multiprocessing_context="fork"))
    assert multiprocessing.active_children()
    torch_internals.stop_workers(running)
    assert not multiprocessing.active_children()


def test_a_layer_of_another_class_keeps_its_weights_and_hooks():
    class Doubling(nn.Linear):
        def forward(self, input):
            return 2 * super().forward(input)

    layer, seen = nn.Linear(1, 1), []
    layer.register_forward_hook(lambda _layer, _input, output: seen.append(output))
    before = layer(torch.ones(1))
    torch_internals.change_class(layer, Doubling)
    assert layer(torch.ones(1)) == seen[1] == 2 * before


def test_a_module_runs_the_forward_that_it_was_given_under_the_same_keys():
    layer = nn.Linear(1, 1)
    torch_internals.change_forward(layer, lambda _: "other")
    assert layer(torch.ones(1)) == "other" and list(layer.state_dict()) == ["weight", "bias"]


def test_batchnorm_can_be_kept_from_channels_last():
    layer, image = nn.BatchNorm2d(3), torch.randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    assert not layer(image).is_contiguous()
    torch_internals.keep_batchnorm_contiguous(layer)
    assert layer(image).is_contiguous()


def test_no_other_package_touches_a_private_name_of_a_library():
    trees = {path: ast.parse(path.read_text(encoding="utf-8")) for path in (REPOSITORY / "nnunet_ext").rglob("*.py")}
    for path, tree in trees.items():
        for node in ast.walk(tree):
            private = isinstance(node, ast.Attribute) and re.fullmatch(r"_[a-z]\w*|__class__", node.attr)
            if private and path.parent.name != "compat":
                owner = ast.unparse(node.value)
                assert owner in ("self", "cls", "other") and not hasattr(nnUNetTrainer, node.attr), f"{path}: {owner}"
