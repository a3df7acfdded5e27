"""Time and peak memory of whole commands on generated pictures.

python benchmarks/pictures.py convert        200 and 2,000 pictures of 1024x768
python benchmarks/pictures.py photographs    twelve pictures of 767x576 to 6000x4000, from conversion to masks
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import measure
from PIL import Image, ImageDraw


def write_pictures(folder: Path, sizes: list[tuple[int, int]]) -> None:
    generator = np.random.default_rng(0)
    for side in ("images", "masks"):
        (folder / side).mkdir(parents=True)
    for number, (width, height) in enumerate(sizes):
        mask = Image.new("L", (width, height))
        ImageDraw.Draw(mask).ellipse(
            tuple(generator.uniform([0.1, 0.1, 0.6, 0.6], [0.4, 0.4, 0.9, 0.9]) * ([width, height] * 2)), 255
        )
        skin = Image.fromarray(generator.integers(140, 220, (48, 64, 3), dtype=np.uint8)).resize((width, height))
        Image.composite(skin.point(lambda value: value // 2), skin, mask).save(folder / f"images/{number}.jpg")
        mask.save(folder / f"masks/{number}.png", compress_level=1)


def show(command: str, folder: Path) -> None:
    print(measure(command, folder), command, flush=True)


def convert(folder: Path) -> None:
    for count in (200, 2000):
        write_pictures(folder / str(count), [(1024, 768)] * count)
        show(f"nnunet-ext convert folder {count}/images {count}/masks -d {count // 10}", folder)


def photographs(folder: Path) -> None:
    sizes = [(int(width), int(height)) for width, height in np.linspace((767, 576), (6000, 4000), 12)]
    write_pictures(folder, sizes)
    trainer = "-tr nnUNetTrainerXCCNetLite -device cpu"
    for command in (
        "nnunet-ext convert folder images masks -d 1",
        "nnunet-ext configure 1 --name whole --size 256 --set epochs=1 iterations_per_epoch=10 validation_iterations=1",
        f"nnUNetv2_train 1 whole 0 {trainer}",
        f"nnUNetv2_predict -i nnUNet_raw/Dataset001_Custom/imagesTr -o out -d 1 -c whole -f 0 {trainer} -npp 1 -nps 1",
        f"nnunet-ext predict -i images -o ours -d 1 -c whole -f 0 {trainer}",
    ):
        show(command, folder)
    print("Masks have their pictures' sizes:", [Image.open(folder / f"ours/{n}.png").size for n in range(12)] == sizes)


if __name__ == "__main__":
    if sys.argv[1:] not in (["convert"], ["photographs"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        {"convert": convert, "photographs": photographs}[sys.argv[1]](Path(temporary))
