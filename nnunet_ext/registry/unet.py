"""The records of the U-Net that nnU-Net plans: under our settings, and under nnU-Net's own trainer."""

from nnunet_ext.registry.record import Network

BASELINE = Network(trainer="nnUNetTrainerExtBaseline", build=None, trainer_module="nnunet_ext.trainers.baseline")
STOCK = Network(trainer="nnUNetTrainer", build=None)
