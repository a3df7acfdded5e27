"""CUDA tensors without a GPU. They have shapes, types and a device, but no values.

They show a tensor on the wrong device, a wait for the device, and an operation that autocast forbids. They can't show
wrong values, overflow, Inductor, pinned memory or NCCL.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

CUDA = torch.device("cuda:0")


@contextmanager
def fake_cuda():
    """Also stands in for what would ask the driver, or fetch a value as nnU-Net and GradScaler rightly do."""
    stand_ins = {
        "torch.cuda.amp.common.amp_definitely_not_available": lambda: False,
        "torch.cuda.is_bf16_supported": lambda *_, **__: True,
        "torch.cuda.mem_get_info": lambda *_: (2**30, 2**30),
        "torch.amp.grad_scaler.GradScaler._maybe_opt_step": lambda _scaler, optimizer, *_, **__: optimizer.step(),
        "torch._amp_update_scale_": lambda *_: None,
        "torch._amp_foreach_non_finite_check_and_unscale_": lambda *_: None,
        "torch.nn.Module.to": lambda module, *_, **__: move_to_cuda(module),
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        stack.enter_context(patch.object(FakeTensor, "backward", _backward))
        stack.enter_context(patch.object(FakeTensor, "numpy", lambda tensor: np.ones(tuple(tensor.shape), np.float32)))
        stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        yield


def move_to_cuda(network):
    """`Module.to` would swap the parameters' contents, which fake ones don't allow."""
    for module in network.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            setattr(module, name, nn.Parameter(parameter.detach().to(CUDA)))
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, buffer.to(CUDA))
    return network


def _backward(loss):
    """Run the graph's nodes from last to first. torch's own engine would ask the driver for a context."""
    nodes = {loss.grad_fn: None}
    pending = [loss.grad_fn]
    while pending:
        for earlier, _ in pending.pop().next_functions:
            if earlier is not None and earlier not in nodes:
                nodes[earlier] = None
                pending.append(earlier)
    leaves = [node for node in nodes if hasattr(node, "variable")]
    gradients = {(loss.grad_fn, 0): torch.ones_like(loss)}
    with torch.no_grad():
        for node in sorted(nodes.keys() - leaves, key=lambda node: -node._sequence_nr()):
            upstream = [gradients.get((node, output)) for output in range(len(node._input_metadata))]
            results = getattr(node, "apply", node)(*upstream)  # ours have `apply`
            results = results if isinstance(results, tuple) else (results,)
            for edge, gradient in zip(node.next_functions[::-1], results[::-1], strict=False):
                if edge[0] is not None and gradient is not None:
                    assert gradient.device == CUDA, node
                    wanted = edge[0]._input_metadata[edge[1]]
                    gradient = gradient.sum_to_size(wanted.shape).to(wanted.dtype)
                    gradients[edge] = gradients[edge] + gradient if edge in gradients else gradient
        for leaf in leaves:
            leaf.variable.grad = torch.empty_like(leaf.variable).copy_(gradients[leaf, 0])
