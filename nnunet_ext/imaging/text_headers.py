"""The fields of NRRD and MetaImage headers that SimpleITK ignores or doesn't expose: units and detached data files."""

import re
from pathlib import Path

from nnunet_ext.errors import InputError
from nnunet_ext.imaging.formats import NRRD, has_ending
from nnunet_ext.imaging.units import UNIT_SYMBOLS, parse_length_unit

_NO_PHYSICAL_UNIT = ("", "?", "???", "pixel", "pixels", "voxel", "voxels")


def read_unit_lengths(path: Path, axis_count: int) -> tuple[float, ...]:
    """Return the length in millimeters of the header's unit on each axis of space, or () if all are millimeters."""
    fields = _read_fields(path)
    if has_ending(path, NRRD):
        units = re.findall(r'"([^"]*)"', fields.get("spaceunits") or fields.get("units", ""))
    else:
        units = [fields.get("distanceunits", "")]
    hint = f"Use one of {', '.join(UNIT_SYMBOLS.values())} in its header."
    lengths = tuple(parse_length_unit(unit, hint) for unit in units if unit.lower() not in _NO_PHYSICAL_UNIT)
    if set(lengths) <= {1.0}:
        return ()
    if len(set(lengths)) == 1:
        return lengths[:1] * axis_count
    if len(lengths) != axis_count:
        raise InputError(f"has the units {units} for {axis_count} axes. Give each axis one unit.")
    return lengths


def add_unit_field(path: Path, unit_lengths: tuple[float, ...]) -> None:
    """Insert the units into the header of a file that SimpleITK wrote. MetaImage has one unit for all axes."""
    symbols = [UNIT_SYMBOLS[length] for length in unit_lengths]
    if has_ending(path, NRRD):
        next_field, line = b"\nspace origin:", "\nspace units: " + " ".join(f'"{symbol}"' for symbol in symbols)
    else:
        next_field, line = b"\nElementSpacing", f"\nDistanceUnits = {symbols[0]}"
    path.write_bytes(path.read_bytes().replace(next_field, line.encode() + next_field, 1))


def get_data_file_size(path: Path) -> int:
    """Return an upper bound of the bytes on disk that hold the voxels of the header at `path`."""
    fields = _read_fields(path)
    name = fields.get("datafile") or fields.get("elementdatafile", "LOCAL")
    if name.upper() == "LOCAL":
        return path.stat().st_size
    if name.upper().startswith("LIST") or "%" in name:  # a file for each slice
        return sum(file.stat().st_size for file in path.parent.rglob("*") if file.is_file())
    for suffix in ("", ".gz", ".Z"):  # MetaImage also looks for a compressed file
        if (data_file := path.parent / f"{name}{suffix}").is_file():
            return data_file.stat().st_size
    raise InputError(f"its data file {name!r} is missing.")


def _read_fields(path: Path) -> dict[str, str]:
    """Return the header's values by field name, in lower case and without spaces."""
    is_nrrd = has_ending(path, NRRD)
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        for line in file:
            name, _, value = line.decode(errors="replace").partition(": " if is_nrrd else "=")
            fields[name.replace(" ", "").lower()] = value.strip()
            if (is_nrrd and not line.strip()) or "elementdatafile" in fields:
                break
    return fields
