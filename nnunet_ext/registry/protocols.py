"""What the protocols of all papers have in common."""

from nnunet_ext.registry.record import Protocol

PLAIN_TRAINING = Protocol(
    {"schedule": "constant", "test_time_mirroring": False},
    (
        "nnU-Net draws a case and then a slice at random, where an epoch of the paper shows each slice once.",
        "nnU-Net crops each case to its non-zero box before the resizing, which is anti-aliased.",
        "nnU-Net clips the gradient's norm at 12, and on a GPU uses mixed precision unless precision=float32.",
    ),
)
NO_IDS = "The paper doesn't publish the ids of its split."
