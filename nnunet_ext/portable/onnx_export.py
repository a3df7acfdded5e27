"""A model's networks as one ONNX file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nnunet_ext.errors import InputError, optional
from nnunet_ext.inference.model import Model

ONNX_FILE = "network.onnx"
_LARGEST_ERROR = 1e-3  # of the largest logit


class _Mean(nn.Module):
    def __init__(self, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, image: Tensor) -> Tensor:
        return torch.stack([network(image) for network in self.networks]).mean(0)


def require_onnx() -> Any:
    """ONNX Runtime, once all that an export needs is there."""
    optional("onnxscript", "onnx")
    return optional("onnxruntime", "onnx")


def write_onnx(model: Model, path: Path) -> None:
    """With a free batch size. Refuses a file that computes something else than torch does."""
    runtime, network = require_onnx(), _Mean(model.networks).eval()
    images = torch.randn(3, model.channels, *model.configuration.patch_size, generator=torch.Generator().manual_seed(0))
    program: Any = torch.onnx.export(
        network,
        (images[:2],),
        input_names=["image"],
        output_names=["logits"],
        dynamic_shapes=({0: torch.export.Dim("batch")},),
        dynamo=True,
        verbose=False,
    )
    graph = program.model.graph
    for part in (graph, *graph.all_nodes(), *graph.inputs, *graph.initializers.values()):
        part.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(path, external_data=False)

    session = runtime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    with torch.no_grad():
        for batch in images[:1], images:
            expected, [actual] = network(batch), session.run(None, {"image": batch.numpy()})
            error = (expected - torch.from_numpy(actual)).abs().max() / expected.abs().max()
            if not error <= _LARGEST_ERROR:
                raise InputError(f"The ONNX file's logits differ from torch's by {error:.2%}, so nothing was exported.")
