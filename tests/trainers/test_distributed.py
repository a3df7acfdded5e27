"""DDP as `-num_gpus 2` runs it, with gloo on the CPU in place of NCCL."""

import os
import signal
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
import timm
import torch
import torch.distributed as dist
from helpers import CPU, QUICK, load, make_trainer
from torch.nn.parallel import DistributedDataParallel

from nnunet_ext.compat import training
from nnunet_ext.losses import MutationLoss, SquaredDiceLoss
from nnunet_ext.planning.configure import configure
from nnunet_ext.workspace.fold import Fold


def on_the_cpu(network, configuration="quick"):
    trainer = make_trainer(network, configuration, dataset_id=3)
    trainer.device = CPU
    with (
        patch.object(training.STOCK_MODULE, "DDP", lambda module, device_ids: DistributedDataParallel(module)),
        patch.object(training, "convert_sync_batchnorm", lambda module: module),  # SyncBatchNorm needs a GPU
    ):
        trainer.initialize()
    return trainer


def check_losses(rank):
    torch.manual_seed(0)
    logits, target = torch.randn(4, 3, 3, 6, 7, requires_grad=True), torch.randint(4, (3, 1, 6, 7))
    share = slice(0, 1) if rank else slice(1, 3)
    for kind, maps in (MutationLoss, list), (SquaredDiceLoss, lambda stack: stack[0]):
        whole = kind(ignore_label=3)(maps(logits), target)
        own = kind(ignore_label=3, distributed=True)(maps(logits[:, share]), target[share])
        torch.testing.assert_close(own, whole)
        [summed] = torch.autograd.grad(own, logits)
        dist.all_reduce(summed)
        torch.testing.assert_close(summed / 2, torch.autograd.grad(whole, logits)[0])


def one_rank(rank, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    check_losses(rank)
    for run in ["EDLDNet"], ["XCCNet"], ["XCCNetLite"], ["EDLDNet", "fast"]:
        trainer = on_the_cpu(*run)
        before = torch.nn.utils.parameters_to_vector(map(torch.Tensor.contiguous, trainer.network.parameters()))
        trainer.run_training()
        own = torch.nn.utils.parameters_to_vector(map(torch.Tensor.contiguous, trainer.network.parameters()))
        both = [torch.empty_like(own), torch.empty_like(own)]
        dist.all_gather(both, own)
        assert torch.equal(*both) and not torch.equal(own, before)
        trainer.perform_actual_validation()
        dist.barrier()
        assert len(load(Path(trainer.output_folder, "validation/summary.json"))["metric_per_case"]) == 2
        assert len(load(Path(trainer.output_folder, "confidence.json"))["cases"]) == 2

    trainer = on_the_cpu("ExtBaseline")
    if rank == 1:  # the process that doesn't save gets the signal
        trainer.network.register_forward_pre_hook(lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        trainer.run_training()
    dist.barrier()
    assert Path(trainer.output_folder, "checkpoint_latest.pth").is_file()
    dist.destroy_process_group()


@pytest.mark.slow
def test_two_processes_share_their_loss_their_parameters_and_their_stop(datasets, monkeypatch):
    if Path("/sys/class/net/lo").exists():
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    configure(3, "quick", {"iterations_per_epoch": 4, "batch_size": 4})
    configure(3, "fast", {**QUICK, "recipe": "fast", "batch_size": 4})
    torch.multiprocessing.spawn(one_rank, (datasets / "store",), nprocs=2)  # raises what a rank raised


def as_one_of_several_ranks(trainer, monkeypatch):
    trainer.is_ddp, trainer.batch_size = True, 2
    monkeypatch.setattr(trainer, "_set_batch_size_and_oversample", lambda: None)
    monkeypatch.setattr(
        training.STOCK_MODULE, "DDP", lambda module, device_ids: torch.nn.ModuleDict({"module": module})
    )
    trainer.initialize()
    return trainer


def test_syncbatchnorm_keeps_the_activations_of_timms_encoders(datasets, monkeypatch):
    configure(1, "quick", {"edldnet.encoder": "test_efficientnet"})
    trainer, image = as_one_of_several_ranks(make_trainer(), monkeypatch), torch.randn(2, 1, 64, 64)
    plain = trainer.build_network(trainer.settings, 1, 4, True)
    plain.load_state_dict(trainer.bare_network.state_dict())
    assert any(isinstance(module, timm.layers.SyncBatchNormAct) for module in trainer.bare_network.modules())
    torch.testing.assert_close(trainer.bare_network.eval()(image), plain.eval()(image))


@pytest.mark.slow
@pytest.mark.parametrize(("network", "compiled_part"), [("EDLDNet", "encoder"), ("XCCNetLite", "")])
def test_what_ddp_compiles_is_one_graph(datasets, monkeypatch, network, compiled_part):
    graphs = []

    def recording(graph, inputs):
        graphs.append(inputs)
        return graph

    configure(1, "quick", {"edldnet.encoder": "pvt_v2_b0", "xccnet.variant": "A"})
    monkeypatch.setattr(training.STOCK_MODULE.nnUNetTrainer, "_do_i_compile", lambda _: True)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=recording))
    # Among several GPUs it picks values by a mask, which breaks the graph. This stands in for that.
    monkeypatch.setattr(torch.nn.SyncBatchNorm, "forward", torch.compiler.disable(torch.nn.SyncBatchNorm.forward))
    trainer = as_one_of_several_ranks(make_trainer(network), monkeypatch)
    trainer.network.module(torch.randn(2, 1, 64, 64))
    [inputs] = graphs
    weights = list(trainer.bare_network.get_submodule(compiled_part).parameters())
    assert sum(isinstance(tensor, torch.nn.Parameter) for tensor in inputs) == len(weights)


def test_a_second_nodes_first_process_has_its_own_seed_and_neither_locks_nor_saves(datasets, monkeypatch):
    configure(1, "quick", {"seed": 0})
    first_node = make_trainer()
    monkeypatch.setattr("nnunet_ext._utils.distributed._is_distributed", lambda: True)
    monkeypatch.setattr(dist, "get_world_size", lambda: 2)
    monkeypatch.setattr(dist, "get_rank", lambda: 1)
    second_node = make_trainer()
    assert first_node.local_rank == second_node.local_rank == 0

    first_node.initialize(), second_node.initialize()
    first_batch, second_batch = (next(node.get_dataloaders()[0])["data"] for node in (first_node, second_node))
    assert not torch.equal(first_batch, second_batch)
    with second_node.holding_the_fold():
        assert not Fold(Path(second_node.output_folder)).busy()
    second_node.save_checkpoint(str(datasets / "checkpoint.pth"))
    assert not (datasets / "checkpoint.pth").exists()
