"""Predicts many cases at once: reading, the network and writing run side by side."""

import contextlib
import hashlib
import io
import time
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from nnunetv2.inference.export_prediction import convert_predicted_logits_to_segmentation_with_correct_shape
from nnunetv2.utilities.label_handling.label_handling import convert_labelmap_to_one_hot
from torch import Tensor
from tqdm import tqdm

from nnunet_ext._utils.machine import choose_device, compiles_on_cuda, cores, keep_freed_memory
from nnunet_ext._utils.parallel import streamed
from nnunet_ext._utils.problems import some_of
from nnunet_ext.errors import InputError, option
from nnunet_ext.imaging.image import Image, grid_difference, voxel_size
from nnunet_ext.imaging.nnunet_io import spacing_in_millimetres, to_nnunet
from nnunet_ext.imaging.stacks import HOW_TO_CALIBRATE
from nnunet_ext.inference.arrays import Prediction, geometry_of_arrays
from nnunet_ext.inference.grayscale import convert_to_grayscale
from nnunet_ext.inference.model import Model
from nnunet_ext.inference.suitability import check_suitable, validate_ct_scale
from nnunet_ext.inference.tasks import Result, Source, Task, noting_failure
from nnunet_ext.inference.windows import BatchedPredictor, require_finite
from nnunet_ext.trust.assessment import assess
from nnunet_ext.trust.calibration import FEWEST_PATIENTS
from nnunet_ext.trust.confidence import doubtful_pixels, measure_confidence
from nnunet_ext.trust.familiarity import describe, why_unfamiliar
from nnunet_ext.workspace.labels import Labels

PICTURE_SPACING = (999.0, 1.0, 1.0)
_VALIDATION_STEP_SIZE = 0.5
_WORTH_COMPILING = 240  # seconds of work left
_SECONDS_TO_LEARN_THE_PACE = 10


class Predictor:
    """Gives the masks of `nnUNetv2_predict`.

    Args:
        model: From `load_trained` or `load_model`. Its networks are moved to the device.
        device: `auto` takes a GPU if there is one.
        step_size: From one tile to the next, as a share of the patch.
        mirroring: Average over mirrored inputs, if the model was set to.
        on_device: Gather the logits on the GPU where they fit.
        readers: Threads that read and preprocess. Each holds one case.
        writers: Threads that resample and write. Each holds one case.

    Example:
        >>> model = nnunet_ext.load_trained(27, "nnUNetTrainerEDLDNet", "equal", folds=[0])
        >>> [mask] = nnunet_ext.Predictor(model).predict_arrays([volume], spacing=(10, 1.5, 1.5))
        >>> mask.shape == volume.shape
        True
    """

    def __init__(
        self,
        model: Model,
        *,
        device: str | torch.device = "auto",
        step_size: float = 0.5,
        mirroring: bool = True,
        on_device: bool = True,
        readers: int | None = None,
        writers: int | None = None,
    ) -> None:
        if not 0 < step_size <= 1:
            raise InputError(f"The step size must be above 0 and at most 1, got {step_size}.")
        if min(readers or 0, writers or 0) < 0:
            names = option("-npp and -nps", "readers and writers")
            raise InputError(f"{names} must be 0 or more, got {readers} and {writers}.")
        self.model, self.device = model, choose_device(device)
        if self.device.type == "cpu":
            keep_freed_memory()
        spare = max(1, min(3, cores() // 4) if self.device.type == "cpu" else min(4, cores() // 2))
        self._readers, self._writers = (spare if count is None else count for count in (readers, writers))
        with contextlib.redirect_stdout(io.StringIO()):  # a remark on every device but CUDA
            self._windows = BatchedPredictor(step_size, perform_everything_on_device=on_device, device=self.device)
        self._windows.configuration_manager, self._windows.label_manager = model.configuration, model.labels
        axes = model.mirror_axes if mirroring else None
        self._windows.ensemble = self._windows.ensemble_of(model.networks, axes)
        self._options = step_size, axes
        as_validated = self._options == (_VALIDATION_STEP_SIZE, model.mirror_axes)
        self._calibration = model.calibration if as_validated else None  # other options give other confidences
        self._labels = Labels.of(model.dataset_json)
        self._preprocessor = model.configuration.preprocessor_class(verbose=False)

    @cached_property
    def digest(self) -> str:
        """Changes with anything of the model or the options that could change a mask, or add to what is said of it."""
        model, weights = self.model, 0
        for network in model.networks:
            for tensor in network.state_dict().values():
                weights = zlib.crc32(tensor.cpu().flatten().view(torch.uint8).numpy().data, weights)
        parts = weights, model.configuration.configuration, model.dataset_json, model.keep_largest, model.layout
        checks = model.familiar is not None, list(self._calibration.curves) if self._calibration else []
        return hashlib.sha256(repr((parts, checks, self._options)).encode()).hexdigest()

    def what_it_cant_tell(self) -> list[str]:
        """A sentence for each part of `predictions.csv` that this model and these options can't fill."""
        lacks = []
        if self.model.familiar is None:
            lacks.append("The model doesn't know its training images, so only blanks and noise count as unfamiliar.")
        if self.model.calibration is None:
            lacks.append("No Dice is expected: this model, as it is used here, has no calibration. See `calibrate`.")
        elif self._calibration is None:
            lacks.append("No Dice is expected, since the mirroring or the step size differ from the validation's.")
        elif lacking := [label for label in self._labels.structures if label not in self._calibration.curves]:
            lacks.append(
                f"No Dice is expected for {some_of(lacking)}: the cross-validation predicted that in fewer than "
                f"{FEWEST_PATIENTS} patients."
            )
        return lacks

    def predict_arrays(
        self,
        images: Iterable[np.ndarray],
        spacing: Sequence[float] | None = None,
        direction: Sequence[float] | None = None,
    ) -> list[np.ndarray]:
        """The label values of each image, in its own size. These are the masks of `predict`."""
        return [prediction.mask for prediction in self.predict(images, spacing, direction)]

    def predict(
        self,
        images: Iterable[np.ndarray],
        spacing: Sequence[float] | None = None,
        direction: Sequence[float] | None = None,
        *,
        probabilities: bool = False,
    ) -> list[Prediction]:
        """Each image's `mask`, and a `table` of its structures' volumes and confidences.

        Args:
            images: Pictures, (H, W) or (H, W, C), or volumes, (Z, Y, X) or (C, Z, Y, X) as SimpleITK orders them.
                Give many in one call, so that they share batches.
            spacing: Of volumes, in millimetres, as (z, y, x).
            direction: Of volumes, as SimpleITK's `GetDirection` gives it. Without it, they must be stored in the order
                of the training data, which `model.layout` names.
            probabilities: Also return each image's `probabilities`.
        """
        pictures = self.model.takes_pictures
        shape = tuple(getattr(images, "shape", ()))
        if 0 < len(shape) <= 3:  # its rows would be taken for images
            raise InputError(
                f"Expected a list of images, got one array of shape {shape}. Write [image] for one image, "
                "or list(images) for a stack of grey pictures."
            )
        geometry = None if pictures else geometry_of_arrays(spacing, direction)
        predictions: dict[int, Prediction] = {}

        def read(image: np.ndarray) -> Source:
            pixels = np.asarray(image)
            if pixels.ndim not in ((2, 3) if pictures else (3, 4)):
                raise InputError(f"has shape {pixels.shape}, which is no {'picture' if pictures else 'volume'}.")
            if pictures:
                return self.source([Image(pixels)])
            channels = [Image(channel, geometry) for channel in (pixels if pixels.ndim == 4 else [pixels])]
            return Source(*to_nnunet(channels, None if direction is None else self.model.layout))

        def keep(number: int, result: Result) -> None:
            predictions[number] = Prediction.of(number, result, is_picture=pictures)

        tasks = (
            Task(f"image {number}", partial(read, image), partial(keep, number)) for number, image in enumerate(images)
        )
        for done in self._stream(tasks, probabilities=probabilities, doubt=False):
            if done.error:
                raise InputError(done.error)
        return [predictions[number] for number in sorted(predictions)]

    def source(self, images: Sequence[Image]) -> Source:
        """One 2D image, or a 2D image or a volume for each channel, as the model's reader would give them."""
        if (images[0].geometry is None) != self.model.takes_pictures:
            kinds = ("pictures", "a volume") if self.model.takes_pictures else ("volumes", "a picture")
            raise InputError("the model was trained on {}, and this is {}.".format(*kinds))
        if geometry := images[0].geometry:
            if not geometry.calibrated and not np.allclose(self.model.configuration.spacing, 1):
                raise InputError(f"doesn't give its voxels' size, which this model needs. {HOW_TO_CALIBRATE}")
            return Source(*to_nnunet(images, self.model.layout))
        for index, image in enumerate(images):
            if difference := grid_difference(image, images[0]):
                raise InputError(f"channel {index} has another geometry than channel 0: {difference}.")
        pixels = np.dstack([image.pixels for image in images]) if len(images) > 1 else images[0].pixels
        if pixels.ndim == 2:  # among colour pictures, `convert` makes a grey one colour too
            is_rgb_model = self.model.takes_colour or (self.model.channels, self.model.files_per_case) == (3, 1)
            pixels = np.repeat(pixels[..., None], 3 if is_rgb_model else 1, axis=2)
        return Source(pixels.transpose(2, 0, 1)[:, None], {"spacing": PICTURE_SPACING})

    def logits_of(self, images: Iterable[Tensor]) -> Iterator[Tensor]:
        """Turn each preprocessed image (C, Z, Y, X) into logits (K, Z, Y, X)."""
        return self._windows.logits_of(images)

    def run(
        self, tasks: Sequence[Task], *, probabilities: bool = False, doubt: bool = False, progress: bool = True
    ) -> list[str]:
        """Do every task that can be done, and return the others' errors. With `doubt`, results mark doubtful pixels."""
        may_compile = self.device.type == "cuda" and compiles_on_cuda()
        started = 0.0
        done = tqdm(
            self._stream(tasks, probabilities=probabilities, doubt=doubt),
            "Predicting",
            len(tasks),
            unit="case",
            disable=not progress,
        )
        for count, _ in enumerate(done):
            started = started or time.monotonic()  # after the first case, which warms up
            elapsed = time.monotonic() - started
            if may_compile and elapsed > _SECONDS_TO_LEARN_THE_PACE:
                seconds_left = elapsed / count * (len(tasks) - count - 1)
                if seconds_left > _WORTH_COMPILING:
                    self._windows.ensemble.compile()
        return [task.error for task in tasks if task.error]

    def _stream(self, tasks: Iterable[Task], *, probabilities: bool, doubt: bool) -> Iterator[Task]:
        """Pass the tasks through three stages that run side by side, and yield each when it has ended.

        Each stage pulls from the one before it, so only a few cases are in memory at a time.
        """
        in_network: deque[Task] = deque()  # logits come out in the order in which the images went in
        unreadable: list[Task] = []

        def read(task: Task) -> tuple[Task, Tensor | None]:
            return task, self._preprocess(task)

        def preprocessed_images() -> Iterator[Tensor]:
            for task, image in streamed(read, tasks, self._readers):
                if image is None:
                    unreadable.append(task)
                else:
                    in_network.append(task)
                    yield image

        def predictions() -> Iterator[tuple[Task, Tensor]]:
            for logits in self.logits_of(preprocessed_images()):
                yield in_network.popleft(), logits

        def write(prediction: tuple[Task, Tensor]) -> Task:
            task, logits = prediction
            return self._export(task, logits, probabilities=probabilities, doubt=doubt)

        threads = torch.get_num_threads()
        try:
            yield from streamed(write, predictions(), self._writers)
        finally:
            torch.set_num_threads(threads)  # nnU-Net's export changes the number
        yield from unreadable

    def _preprocess(self, task: Task) -> Tensor | None:
        model = self.model
        with noting_failure(task):
            source = task.read()
            if model.takes_pictures and model.channels == 1:
                source = replace(source, pixels=convert_to_grayscale(source.pixels))
            check_suitable(model, source.pixels, source.properties["spacing"])
            data, previous, task.properties = self._run_preprocessor(source)
            features = describe(data, model.channels)
            validate_ct_scale(model, source.pixels, features, partial(self._extract_features, source.properties))
            task.unfamiliar = why_unfamiliar(features, model.familiar)
            if source.previous_stage is not None:
                data = np.vstack(
                    (data, convert_labelmap_to_one_hot(previous[0], model.labels.foreground_labels, data.dtype))
                )
            return torch.from_numpy(np.ascontiguousarray(data, dtype=np.float32))
        return None

    def _run_preprocessor(self, source: Source) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """Return the preprocessed image, the previous stage's mask on its grid, and the properties that undo that."""
        model, properties = self.model, dict(source.properties)  # nnU-Net adds to them
        return self._preprocessor.run_case_npy(
            source.pixels, source.previous_stage, properties, model.plans, model.configuration, model.dataset_json
        )

    def _extract_features(self, properties: dict[str, Any], pixels: np.ndarray) -> np.ndarray:
        return describe(self._run_preprocessor(Source(pixels, properties))[0], self.model.channels)

    def _export(self, task: Task, logits: Tensor, *, probabilities: bool, doubt: bool) -> Task:
        model = self.model
        with noting_failure(task):
            exported = convert_predicted_logits_to_segmentation_with_correct_shape(
                require_finite(logits).numpy(),
                model.plans,
                model.configuration,
                model.labels,
                task.properties,
                probabilities,
                1,
            )
            labels, maps = exported if probabilities else (exported, None)
            labels = model.postprocess(labels)
            rows = assess(
                labels,
                self._labels,
                voxel=voxel_size(spacing_in_millimetres(task.properties, model.plans.plans["image_reader_writer"])),
                confidences=measure_confidence(logits, self._labels),
                unfamiliar=task.unfamiliar,
                calibration=self._calibration,
            )
            doubtful = self._on_image_grid(doubtful_pixels(logits, self._labels), task.properties) if doubt else None
            task.write(Result(labels, maps, task.properties, rows, doubtful))
        task.properties = {}
        return task

    def _on_image_grid(self, marks: np.ndarray, properties: dict[str, Any]) -> np.ndarray:
        """Undo the preprocessing's resampling, cropping and reordering, by taking the nearest pixel."""
        box = tuple(slice(*ends) for ends in properties["bbox_used_for_cropping"])
        placed = np.zeros(properties["shape_before_cropping"], bool)
        lengths = zip(placed[box].shape, marks.shape, strict=True)
        placed[box] = marks[np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for new, old in lengths))]
        return placed.transpose(self.model.plans.transpose_backward)
