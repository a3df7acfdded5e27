"""Makes timm 1.0.22, the latest that nnU-Net allows, importable with torch 2.16."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import torch


@contextmanager
def provide_jit_interface() -> Iterator[None]:
    """Define `torch.jit.interface`, which torch 2.16 removed, for the import of `timm.models.hrnet`.

    That module applies the decorator to a class that only TorchScript uses, so the replacement returns it unchanged.
    """
    decorator = getattr(torch.jit, "interface", lambda decorated_class: decorated_class)
    with patch.object(torch.jit, "interface", decorator, create=True):
        yield
