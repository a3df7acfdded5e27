"""Options that several commands share."""

from typing import Annotated, Literal

from cyclopts import Parameter

from nnunet_ext._utils.machine import DeviceName

Words = Annotated[tuple[str, ...], Parameter(consume_multiple=True, show_default=False)]
Existing = Annotated[str, Parameter(name="ID", help="The data set's id or name.")]
Folds = Annotated[Words, Parameter(name="-f")]
Trainers = Annotated[Words, Parameter(name="-tr", help="Only these trainers, or results folders.")]
Configurations = Annotated[Words, Parameter(name="-c", help="Only these configurations, with their seeds.")]
Plans = Annotated[Words, Parameter(name="-p", help="Only these plans.")]
Device = Annotated[DeviceName, Parameter(name=("-device", "--device"), help="auto takes a GPU if there is one.")]
Tolerance = Annotated[float, Parameter(help="Of the surface Dice (NSD), in millimetres, or pixels for pictures.")]
MasksDrawnOn = Annotated[
    Literal["upright", "stored"] | None,
    Parameter(
        help="How photographs with an EXIF tag were shown while their masks were drawn, if those fit either way."
    ),
]
