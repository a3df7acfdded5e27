"""Links the predicted mask of a 2D DICOM image to a reference that is named after the image's file.

The mask has its case's name, since the file's name may be the patient's. Only a digest of that name is stored.
"""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

from nnunet_ext._utils.receipts import RECEIPTS
from nnunet_ext.imaging.finding import case_key, without_mask_suffix
from nnunet_ext.imaging.formats import stem


def get_alias_file_name(case_name: str) -> str:
    """Return the path, relative to the masks' directory, of the file that holds the digest of a case's alias."""
    return f"{RECEIPTS}/aliases/{case_name}.sha256"


def compute_alias_digest(alias: str) -> str:
    return hashlib.sha256(os.fsencode(alias.casefold())).hexdigest()


def resolve_aliases(predictions: Collection[Path], references: Collection[Path]) -> dict[Path, str]:
    """Return the alias of each prediction that has a reference under its alias, and none under its own name."""
    reference_keys = {case_key(path) for path in references}
    reference_keys |= {without_mask_suffix(key) for key in reference_keys}
    keys_by_digest = {compute_alias_digest(key): key for key in reference_keys}
    aliases = {}
    for path in predictions:
        alias_file = path.parent / get_alias_file_name(stem(path.name))
        is_unpaired = case_key(path) not in reference_keys
        if is_unpaired and alias_file.is_file() and (alias := keys_by_digest.get(alias_file.read_text("ascii"))):
            aliases[path] = alias
    return aliases
