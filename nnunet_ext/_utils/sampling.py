"""Reproducible random samples. A fixed stride would follow any period in the order, such as ED, ES, ED, ES."""

import random
from collections.abc import Iterable


def shuffle_reproducibly[Item](items: Iterable[Item]) -> list[Item]:
    """Return `items` in a random order that depends only on their count. Any prefix of it is a random sample."""
    shuffled = list(items)
    random.Random(0).shuffle(shuffled)
    return shuffled
