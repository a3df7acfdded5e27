"""This process's position in a distributed training. Without one, it is rank 0 of 1."""

import torch
import torch.distributed as dist


def get_global_rank() -> int:
    """Return the rank among the processes of all nodes. nnU-Net's `local_rank` may repeat on each node."""
    return dist.get_rank() if _is_distributed() else 0


def get_world_size() -> int:
    """Return the number of processes on all nodes."""
    return dist.get_world_size() if _is_distributed() else 1


def get_local_world_size() -> int:
    """Return the number of processes on this node, each of which has one GPU."""
    return min(get_world_size(), torch.cuda.device_count() or get_world_size())


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()
