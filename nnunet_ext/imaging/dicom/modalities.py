"""Relates DICOM's Modality tag to the channel names of datasets and models."""

import re

_EQUIVALENT_MODALITIES = {"CR": "DX"}
"""Both are radiographs, from two kinds of detector."""
_CHANNEL_PATTERNS = {
    "CT": r"(?:cb|ce|nc)?cta?",
    "MR": r"mr[ia]?|t[12](?:w|c|ce|gd|n|f)?|flair|adc|dwi",
    "PT": r"pet|pt|suv",
    "NM": r"nm|spect",
    "US": r"us|ultrasound",
    "DX": r"dx|cr|xray|x-ray",
    "MG": r"mg",
    "XA": r"xa",
}
KNOWN_MODALITIES = frozenset(_CHANNEL_PATTERNS)


def normalize_modality(modality: str) -> str:
    """Return one spelling for the values of Modality that can share a dataset."""
    return _EQUIVALENT_MODALITIES.get(modality.upper(), modality.upper())


def infer_modality(channel_name: str) -> str | None:
    """Return the normalized modality of a channel name such as `CT_arterial` or `T2w`, if it names exactly one."""
    modalities = [
        modality
        for modality, pattern in _CHANNEL_PATTERNS.items()
        if re.search(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])", channel_name.casefold())
    ]
    return modalities[0] if len(modalities) == 1 else None
