"""A model that needs no training: it labels the pixels whose first channel is above 0 after normalization."""

import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext.inference.model import Model


class ThresholdNetwork(torch.nn.Module):
    def __init__(self, threshold):
        super().__init__()
        self.threshold = torch.nn.Parameter(torch.tensor(float(threshold)))

    def forward(self, image):
        return torch.cat([torch.zeros_like(image[:, :1]), image[:, :1] - self.threshold], dim=1)


def make_threshold_model(reader="SimpleITKIO", channels=("T1",), *, threshold=0, ct_statistics=None):
    """With `ct_statistics`, the foreground's, it normalizes like a CT model."""
    scheme = "CTNormalization" if ct_statistics else "ZScoreNormalization"
    configuration = {"preprocessor_name": "DefaultPreprocessor", "patch_size": [64, 64], "spacing": [1, 1]}
    configuration |= {"normalization_schemes": [scheme] * len(channels), "use_mask_for_norm": [False] * len(channels)}
    configuration |= {"architecture": {}, "batch_size": 2}
    for kind in ("data", "seg", "probabilities"):
        configuration[f"resampling_fn_{kind}"] = "resample_data_or_seg_to_shape"
        configuration[f"resampling_fn_{kind}_kwargs"] = {"is_seg": kind == "seg", "order": 1}
    indices = [str(index) for index in range(len(channels))]
    plans = {
        **{"dataset_name": "Dataset001_Threshold", "plans_name": "nnUNetPlans", "image_reader_writer": reader},
        **{"transpose_forward": [0, 1, 2], "transpose_backward": [0, 1, 2], "configurations": {"2d": configuration}},
        "foreground_intensity_properties_per_channel": dict.fromkeys(indices, ct_statistics or {}),
    }
    dataset_json = {
        "labels": {"background": 0, "bright": 1},
        "channel_names": dict(zip(indices, channels, strict=True)),
        "file_ending": ".png" if reader == "NaturalImage2DIO" else ".nii.gz",
    }
    return Model("nnUNetTrainer", PlansManager(plans), "2d", dataset_json, [ThresholdNetwork(threshold).eval()], None)
