"""The tags that distinguish the volumes of one series: its phases, echoes, contrasts and so on."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from nnunet_ext.imaging.dicom.libraries import frame_tags, pydicom

TagValue = float | str | tuple[float, ...]


def _parse_number(value: Any) -> float:
    """Return 0 for a missing value, and for the text that anonymizers put into numeric tags."""
    with suppress(TypeError, ValueError):
        return float(value)
    return 0.0


def _parse_setting(value: Any) -> float:
    return round(_parse_number(value), 1)


def _parse_text(value: Any) -> str:
    return str(value or "")


def _parse_direction(value: Any) -> tuple[float, ...]:
    """Parse DiffusionGradientOrientation, or the sequence that holds it in a multi-frame file."""
    if isinstance(value, pydicom.Sequence):
        value = value[0].get("DiffusionGradientOrientation")
    return tuple(round(component, 3) for component in value or ())


class VolumeTag(NamedTuple):
    keyword: str
    """In a single-frame file."""
    functional_group: str = ""
    frame_keyword: str = ""
    """In the `functional_group` of a multi-frame file."""
    parse: Callable[[Any], TagValue] = _parse_number
    is_contrast: bool = False
    """One volume has one value of this tag."""
    is_time: bool = False
    """Its values may vary by slice, but their order at each position is that of the volumes."""


VOLUME_TAGS = (
    VolumeTag("TemporalPositionIdentifier", "FrameContentSequence", "TemporalPositionIndex", is_time=True),
    VolumeTag("TriggerTime", "CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime", is_time=True),
    VolumeTag("EchoTime", "MREchoSequence", "EffectiveEchoTime", _parse_setting, is_contrast=True),
    VolumeTag("AcquisitionNumber", "FrameContentSequence", "FrameAcquisitionNumber", is_time=True),
    VolumeTag("DiffusionBValue", "MRDiffusionSequence", "DiffusionBValue", _parse_setting, is_contrast=True),
    VolumeTag("ImageType", "MRImageFrameTypeSequence", "FrameType", _parse_text, is_contrast=True),
    VolumeTag("ComplexImageComponent", "MRImageFrameTypeSequence", "ComplexImageComponent", _parse_text, True),
    VolumeTag("EchoNumbers", is_contrast=True),
    VolumeTag("InversionTime", "MRModifierSequence", "InversionTimes", is_time=True),
    VolumeTag("FlipAngle", "MRTimingAndRelatedParametersSequence", "FlipAngle", _parse_setting),
    VolumeTag(
        "DiffusionGradientOrientation", "MRDiffusionSequence", "DiffusionGradientDirectionSequence", _parse_direction
    ),
    VolumeTag("SequenceName", parse=_parse_text),
    VolumeTag("FrameReferenceTime", is_time=True),
    VolumeTag("AcquisitionDateTime", "FrameContentSequence", "FrameAcquisitionDateTime", _parse_text, is_time=True),
    VolumeTag("InstanceNumber"),
)
"""Volumes are numbered in the order of these tags' values, so inserting a tag before another changes case names."""


def read_volume_tags(dataset: pydicom.Dataset, frame: int) -> tuple[TagValue, ...]:
    """Return the frame's value of each of `VOLUME_TAGS`."""
    is_multiframe = "PerFrameFunctionalGroupsSequence" in dataset
    values = []
    for tag in VOLUME_TAGS:
        value = None
        if is_multiframe and tag.functional_group:
            value = frame_tags(dataset, frame, tag.functional_group).get(tag.frame_keyword)
        value = value or dataset.get(tag.keyword)
        if not value and tag.keyword == "AcquisitionDateTime":
            value = _parse_text(dataset.get("AcquisitionDate")) + _parse_text(dataset.get("AcquisitionTime"))
        values.append(tag.parse(value))
    return tuple(values)
