"""Published 2D segmentation networks for nnU-Net v2. docs/python.md introduces the names below.

Every Python process loads this file through the start-up hook, so it imports nothing until a name is asked for.
"""

_MODULES = {
    "convert_dicom": "datasets.conversion",
    "convert_folder": "datasets.conversion",
    "convert_published": "datasets.conversion",
    "configure": "planning.configure",
    "cross_validate": "experiments.cross_validation",
    "Slurm": "experiments.scheduling.slurm",
    "run_test": "experiments.testing",
    "refine": "experiments.refining",
    "demo": "experiments.demo",
    "evaluate": "scoring.evaluation",
    "compare": "report.comparing",
    "load_trained": "inference.model",
    "Predictor": "inference.predictor",
    "predict_files": "inference.case_files",
    "read_predictions": "trust.assessed_folder",
    "calibrate": "inference.calibrating",
    "export": "portable.exporting",
    "import_edldnet": "portable.edldnet_import",
    "load_model": "portable.format",
    "register": "registry",
    "Network": "registry.record",
    "Section": "registry.record",
    "InputError": "errors",
}
__all__ = [
    "InputError",
    "Network",
    "Predictor",
    "Section",
    "Slurm",
    "calibrate",
    "compare",
    "configure",
    "convert_dicom",
    "convert_folder",
    "convert_published",
    "cross_validate",
    "demo",
    "evaluate",
    "export",
    "import_edldnet",
    "load_model",
    "load_trained",
    "predict_files",
    "read_predictions",
    "refine",
    "register",
    "run_test",
]

TYPE_CHECKING = False  # importing `typing` would slow the start of every process
if TYPE_CHECKING:  # what editors and type checkers see
    from nnunet_ext.datasets.conversion import convert_dicom, convert_folder, convert_published
    from nnunet_ext.errors import InputError
    from nnunet_ext.experiments.cross_validation import cross_validate
    from nnunet_ext.experiments.demo import demo
    from nnunet_ext.experiments.refining import refine
    from nnunet_ext.experiments.scheduling.slurm import Slurm
    from nnunet_ext.experiments.testing import run_test
    from nnunet_ext.inference.calibrating import calibrate
    from nnunet_ext.inference.case_files import predict_files
    from nnunet_ext.inference.model import load_trained
    from nnunet_ext.inference.predictor import Predictor
    from nnunet_ext.planning.configure import configure
    from nnunet_ext.portable.edldnet_import import import_edldnet
    from nnunet_ext.portable.exporting import export
    from nnunet_ext.portable.format import load_model
    from nnunet_ext.registry import register
    from nnunet_ext.registry.record import Network, Section
    from nnunet_ext.report.comparing import compare
    from nnunet_ext.scoring.evaluation import evaluate
    from nnunet_ext.trust.assessed_folder import read_predictions

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            from importlib.metadata import version

            return version("nnunet-ext")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
