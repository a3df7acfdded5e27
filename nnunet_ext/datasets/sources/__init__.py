"""One short description per data set. Each module's `describe` returns a `Dataset` for the shared writer."""

from typing import Literal

Published = Literal["acdc", "synapse", "segthor", "lctsc", "isic2017", "ph2", "clinicdb"]
SplitName = Literal["cv", "paper"]

BINARY = {"background": range(128), "lesion": range(128, 256)}
"""Split at half the range: `> 0` would add the soft edges, a quarter of a JPEG mask's foreground."""
SEEDED = "The paper doesn't publish its ids. This is a seeded split of the same sizes that keeps groups whole."
