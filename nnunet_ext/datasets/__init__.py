"""Converters to nnU-Net's raw format, with splits that keep a patient on one side."""

from typing import Literal

GroupBy = Literal["auto", "prefix", "case"]
"""How `convert folder` derives groups from file names. It is here so that the CLI needs no further import."""
