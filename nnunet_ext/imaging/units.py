"""Units of length, as image headers spell them."""

from nnunet_ext.errors import InputError

UNIT_SYMBOLS = {1e-6: "nm", 1e-3: "um", 1.0: "mm", 10.0: "cm", 1000.0: "m"}
"""By the unit's length in millimeters."""
_PREFIXES = {"nano": 1e-6, "micro": 1e-3, "milli": 1.0, "centi": 10.0, "": 1000.0}
_UNIT_LENGTHS = {
    **{symbol: length for length, symbol in UNIT_SYMBOLS.items()},
    **{prefix + name: length for prefix, length in _PREFIXES.items() for name in ("meter", "metre")},
    # The micro sign, the Greek letter, and ImageJ's escape sequence.
    **dict.fromkeys(("micron", "\u00b5m", "\u03bcm", "\\u00b5m"), 1e-3),
}


def parse_length_unit(unit: str, hint: str) -> float:
    """Return the length of `unit` in millimeters. `hint` ends the error message for an unknown unit."""
    name = unit.lower()
    if len(name) > 2:  # "ms" and "s" are units of time, not plurals
        name = name.removesuffix("s")
    if name not in _UNIT_LENGTHS:
        raise InputError(f"has the unknown unit {unit!r}. {hint}")
    return _UNIT_LENGTHS[name]
