"""Times us against what a user would run instead, side by side, and prints ratios and peak memory. Linux only."""

import tempfile
import warnings
from pathlib import Path
from typing import Annotated, Literal

import cyclopts
import dicom
import kernels
import large
import layers
import prediction
import starting
import torch

from nnunet_ext._utils.machine import choose_device, cores
from nnunet_ext.datasets.phantom import write_phantom
from nnunet_ext.datasets.sources import acdc as acdc_source
from nnunet_ext.workspace.record import versions

Part = Literal[
    "forward", "loss", "steps", "layers", "volumes", "pictures", "starting", "scoring", "memory", "compare", "dicom"
]
Networks = Annotated[
    tuple[Literal["EDLDNet", "XCC-Net Lite", "XCC-Net"], ...], cyclopts.Parameter(consume_multiple=True)
]


def main(
    *parts: Part,
    acdc: Path | None = None,
    share: float = 1,
    turns: int = 3,
    networks: Networks = ("EDLDNet", "XCC-Net Lite", "XCC-Net"),
) -> None:
    """Run some parts, by default `forward`, `loss` and `steps`. docs/performance.md says what each measures.

    Args:
        acdc: The ACDC download, to use in place of generated hearts of its size.
        share: Predict this share of the 40 volumes and 250 pictures.
        turns: How often the two sides take turns.
        networks: Whose training steps to time.
    """
    warnings.simplefilter("ignore")
    device = choose_device("auto")
    name = torch.cuda.get_device_name() if device.type == "cuda" else torch.backends.cpu.get_cpu_capability()
    print(f"{name}, {cores()} cores;", ", ".join(" ".join(pair) for pair in versions().items()), flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        volumes, pictures = max(1, round(40 * share)), max(1, round(250 * share))

        def hearts() -> object:
            source = acdc or root / "hearts"
            if acdc is None and not source.exists():
                write_phantom(source, patients=max(5, round(20 * share)), shape=(10, 216, 256))
            return acdc_source.describe(source, "cv")

        work = {
            "forward": lambda: kernels.forward_passes(device, turns),
            "loss": lambda: kernels.losses(device, turns),
            "steps": lambda: kernels.steps(device, turns, networks),
            "layers": lambda: layers.run(turns),
            "volumes": lambda: prediction.volumes(root, device, hearts(), volumes, turns),
            "pictures": lambda: prediction.pictures(root, device, pictures, turns),
            "starting": lambda: starting.run(root, device, hearts(), turns),
            "scoring": lambda: large.scoring(root, turns),
            "memory": lambda: large.memory(root, device),
            "compare": lambda: [large.comparing(root / f"compare{cases}", cases) for cases in (20, 2000)],
            "dicom": lambda: dicom.run(root),
        }
        for part in parts or ("forward", "loss", "steps"):
            work[part]()


if __name__ == "__main__":
    cyclopts.run(main)
