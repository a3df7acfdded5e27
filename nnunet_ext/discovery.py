"""How nnU-Net finds our classes.

nnU-Net has no entry points: it looks up classes by name in its own folders. `install` runs at the start of every
Python process and waits for nnU-Net's lookup module to be imported. It then wraps the lookup, so that our names
are answered once nnU-Net's own search has found nothing. No file of nnU-Net is touched. The same import hook applies
`compat.timm_import`, so that nnU-Net's commands and a user's `import timm` work with torch 2.16.
"""

import sys

TYPE_CHECKING = False  # importing `typing` would slow the start of every process
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

LOOKUP_MODULE = "nnunetv2.utilities.find_class_by_name"
READER_MODULE = "nnunetv2.imageio"
TRAINER_MODULE = "nnunetv2.training.nnUNetTrainer"

# These names are written into trained models, and never change. The registry has the trainers.
PROVIDED = {
    "nnunetv2.preprocessing": {"WholeImagePreprocessor": "nnunet_ext.planning.whole_images"},
    "nnunetv2.preprocessing.resampling": {"resize_slices": "nnunet_ext.planning.whole_images"},
    "nnunetv2.preprocessing.normalization": {"AbdomenWindowNormalization": "nnunet_ext.planning.normalization"},
}


def install() -> None:
    """Install the import hook. Call it before nnU-Net and timm are imported; a second call does nothing."""
    if not any(isinstance(finder, _PatchingFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _PatchingFinder())


def provide(current_module: str, name: str) -> "Any":
    """Our class or function for a name that nnU-Net sought in one of its packages, or None."""
    from importlib import import_module

    if current_module == TRAINER_MODULE:
        from nnunet_ext.registry import installed_trainer

        return installed_trainer(name)
    if current_module == READER_MODULE and name.startswith("VolumeIO_"):  # one for each storage order
        return getattr(import_module("nnunet_ext.imaging.nnunet_io"), name, None)
    module = PROVIDED.get(current_module, {}).get(name)
    return getattr(import_module(module), name) if module else None


def _execute_lookup_module(loader: "Any", module: "Any") -> None:
    from functools import wraps

    loader.exec_module(module)
    upstream_lookup = module.recursive_find_python_class

    @wraps(upstream_lookup)
    def find_class(folder: str, class_name: str, current_module: str, *args: "Any", **kwargs: "Any") -> "Any":
        match = upstream_lookup(folder, class_name, current_module, *args, **kwargs)
        return provide(current_module, class_name) if match is None else match

    module.recursive_find_python_class = find_class


def _execute_hrnet_module(loader: "Any", module: "Any") -> None:
    from nnunet_ext.compat.timm_import import provide_jit_interface

    with provide_jit_interface():
        loader.exec_module(module)


_EXECUTOR_BY_MODULE = {LOOKUP_MODULE: _execute_lookup_module, "timm.models.hrnet": _execute_hrnet_module}


class _PatchingFinder:
    """Has the other finders locate the modules in `_EXECUTOR_BY_MODULE`, and wraps their loaders."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if name not in _EXECUTOR_BY_MODULE:
            return None
        # Only the finders behind this one: a hook in front of it may be delegating to us.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                loader: Any = _PatchingLoader(spec.loader, _EXECUTOR_BY_MODULE[name])
                spec.loader = loader
                return spec
        return None


class _PatchingLoader:
    def __init__(self, loader: "Any", execute_module: "Callable[[Any, Any], None]") -> None:
        self._loader = loader
        self._execute_module = execute_module

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        self._execute_module(self._loader, module)
