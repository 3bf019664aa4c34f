"""Running a model on arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import cv2
import numpy as np
import torch

from dfpipe.detector.models.base import Model
from dfpipe.detector.numerics import full_precision
from dfpipe.detector.runs import Run, open_runs
from dfpipe.detector.scoring import CROP_TO_STILL
from dfpipe.detector.weights import load_model
from dfpipe.devices import choose_device, gpu_memory, is_out_of_memory
from dfpipe.errors import DfpipeError
from dfpipe.files import PathLike
from dfpipe.records import CLIP_FRAMES, CROP_SIZE, SPECTRUM_BINS, STILL_SIZE, Clip, Device

Prediction = dict[str, np.ndarray]

_GPU_SCALE = 8  # a GPU takes this many times the batch of a CPU
_SHAPES = {
    "frames": (CLIP_FRAMES, CROP_SIZE, CROP_SIZE, 3),
    "spectrum": (SPECTRUM_BINS, CROP_SIZE, CROP_SIZE),
}


class Predictor:
    """A model in its inference form, on a device."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self.model, self.device = model, device
        self.scores_stills = model.scores_stills()
        self.clip_inputs = [name for name in model.inputs if name != "stills" or not self.scores_stills]
        self._scale = _GPU_SCALE if gpu_memory(device) else 1

    def predict(
        self, samples: Iterable[Mapping[str, np.ndarray]], names: Sequence[str]
    ) -> Iterator[Prediction]:
        """For each sample its "logit" and the model's extras, from its arrays of those names.

        PwTF adds "part_boxes", (parts, 4): the left, top, right and bottom of its proposals in crop pixels.
        A model with branches adds a "logit_NAME" for each, and those add up to the logit.
        """

        def read(sample: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            return {name: sample[name] for name in names}

        samples = iter(samples)
        with ThreadPoolExecutor(_GPU_SCALE) as pool:  # a GPU scores faster than one thread decompresses
            while batch := list(islice(samples, self._batch_size(names))):
                yield from self._predict_what_fits([*(pool.map if self._scale > 1 else map)(read, batch)])

    def _batch_size(self, names: Sequence[str]) -> int:
        """On a CPU one clip fills the cache, while stills go faster a few at a time."""
        return (4 if list(names) == ["stills"] else 1) * self._scale

    def _predict_what_fits(self, samples: Sequence[Mapping[str, np.ndarray]]) -> list[Prediction]:
        """Halves a batch for which the GPU has no room, and the batches after it."""
        try:
            return self._predict(samples)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if len(samples) == 1:
                raise DfpipeError(
                    "The GPU has too little free memory for this model: stop other programs on it, or use "
                    "--device cpu."
                ) from error
        half = len(samples) // 2  # outside the handler, whose traceback holds the failed pass's tensors
        while self._scale > 1 and self._batch_size(list(samples[0])) > half:
            self._scale //= 2
        return self._predict_what_fits(samples[:half]) + self._predict_what_fits(samples[half:])

    @torch.inference_mode()
    def _predict(self, samples: Sequence[Mapping[str, np.ndarray]]) -> list[Prediction]:
        batch = {
            name: torch.stack([to_tensor(it[name], self.device) for it in samples]) for name in samples[0]
        }
        with full_precision(self.device):
            outputs = self.model.predict(batch)
        values = {name: value.float().cpu().numpy() for name, value in outputs.items()}
        return [{name: value[row] for name, value in values.items()} for row in range(len(samples))]


class Detector(Predictor):
    """A run's model, ready to score arrays of your own. `dfpipe.load_detector` makes one."""

    def __init__(self, run: Run, model: Model, device: torch.device) -> None:
        super().__init__(model, device)
        self.run = run

    def logits(self, frames: np.ndarray | None = None, spectra: np.ndarray | None = None) -> np.ndarray:
        """Score a batch of clips. A model that reads stills is shown each clip's middle frame as its still.

        Args:
            frames: uint8 RGB of shape (batch, 32, 224, 224, 3), or None if the model does not read frames.
            spectra: Floats of shape (batch, 16, 224, 224), or None if the model does not read spectra.

        Returns:
            One logit of P(fake) for each clip, of shape (batch,).

        Raises:
            DfpipeError: An array that the model reads is missing, or has another type or shape.
        """
        given = {"frames": frames, "spectrum": spectra}
        names = dict.fromkeys("frames" if name == "stills" else name for name in self.model.inputs)
        batch = {name: self._checked(name, given[name]) for name in names}
        if len({len(array) for array in batch.values()}) > 1:
            raise DfpipeError("frames and spectra differ in length: pass one of each for every clip.")
        return self._clip_logits(
            dict(zip(batch, arrays, strict=True)) for arrays in zip(*batch.values(), strict=True)
        )

    def still_logits(self, images: np.ndarray) -> np.ndarray:
        """Score a batch of stills: square pictures of faces, aligned as `store.stills` has them.

        Args:
            images: uint8 RGB of shape (batch, side, side, 3), of any side.

        Returns:
            One logit of P(fake) for each still, of shape (batch,).

        Raises:
            DfpipeError: The model cannot judge a still alone, or the array has another type or shape.
        """
        if not self.scores_stills:
            raise DfpipeError(
                f"The {self.run.model} model needs clips, not stills: call logits(frames, spectra)."
            )
        array = np.asarray(images)
        if (
            array.dtype != np.uint8
            or array.ndim != 4
            or array.shape[2:] != (array.shape[1], 3)
            or not array.shape[1]
        ):
            raise DfpipeError(
                f"images is {array.dtype} of shape {array.shape}: pass uint8 of shape (batch, side, side, 3)."
            )
        size = (STILL_SIZE, STILL_SIZE)
        stills = (
            array
            if self.model.resizes_stills
            else (cv2.resize(it, size, interpolation=cv2.INTER_AREA) for it in array)
        )
        return np.array(
            [it["logit"] for it in self.predict(({"stills": it} for it in stills), ["stills"])], np.float32
        )

    def clip_logits(self, clips: Iterable[Clip]) -> np.ndarray:
        """As `logits`, for a store's clips. It reads only the arrays that the model needs."""
        return self._clip_logits(clip.arrays for clip in clips)

    def _clip_logits(self, clips: Iterable[Mapping[str, np.ndarray]]) -> np.ndarray:
        if "stills" in self.model.inputs:
            clips = ({**it, "stills": _middle_still(it["frames"])} for it in clips)
        return np.array([it["logit"] for it in self.predict(clips, self.model.inputs)], np.float32)

    def _checked(self, name: str, given: np.ndarray | None) -> np.ndarray:
        argument = "frames" if name == "frames" else "spectra"
        wanted = f"{'uint8' if name == 'frames' else 'floats'} of shape (batch, {str(_SHAPES[name])[1:]}"
        if given is None:
            raise DfpipeError(f"The {self.run.model} model reads {argument}: pass {wanted}.")
        array = np.asarray(given)
        right_type = array.dtype == np.uint8 if name == "frames" else array.dtype.kind == "f"
        if array.shape[1:] != _SHAPES[name] or not right_type:
            raise DfpipeError(f"{argument} is {array.dtype} of shape {array.shape}: pass {wanted}.")
        if name == "spectrum" and not np.isfinite(array).all():
            raise DfpipeError("spectra has values that are not finite: compute it with dfpipe.spectrum.")
        return array


def load_detector(
    run: Run | PathLike, *, device: Device = "auto", model: str | type | None = None
) -> Detector:
    [run], chosen = open_runs([run], [model] if model else []), torch.device(choose_device(device))
    return Detector(run, load_model(run).to(chosen).for_inference(), chosen)


def to_tensor(array: np.ndarray, device: torch.device) -> torch.Tensor:
    return to_device(torch.from_numpy(np.require(array, requirements=("C", "W"))), device)


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Arrays travel to the device at their stored width; floats are widened there."""
    tensor = tensor.to(device, non_blocking=True)
    return tensor.float() if tensor.is_floating_point() else tensor


def _middle_still(frames: np.ndarray) -> np.ndarray:
    return cv2.warpAffine(
        frames[CLIP_FRAMES // 2], CROP_TO_STILL, (STILL_SIZE, STILL_SIZE), flags=cv2.INTER_CUBIC
    )
