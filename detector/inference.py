"""Running a model on arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

import cv2
import numpy as np
import torch

from dfpipe.detector.models.base import Model
from dfpipe.detector.runs import Run, open_runs
from dfpipe.detector.scoring import CROP_TO_STILL
from dfpipe.detector.weights import load_model
from dfpipe.errors import DfpipeError
from dfpipe.files import PathLike
from dfpipe.records import CLIP_FRAMES, CROP_SIZE, SPECTRUM_BINS, STILL_SIZE, Clip, Device

Prediction = dict[str, np.ndarray]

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

    def predict(
        self, samples: Iterable[Mapping[str, np.ndarray]], names: Sequence[str]
    ) -> Iterator[Prediction]:
        """For each sample its "logit" and the model's extras, from its arrays of those names.

        PwTF adds "part_boxes", (parts, 4): the left, top, right and bottom of its proposals in crop pixels.
        A model with branches adds a "logit_NAME" for each, and those add up to the logit.
        """
        samples = iter(samples)
        while batch := list(islice(samples, self._batch_size(names))):
            yield from self._predict({name: np.stack([sample[name] for sample in batch]) for name in names})

    def _batch_size(self, names: Sequence[str]) -> int:
        """On a CPU one clip fills the cache, while stills go faster a few at a time."""
        is_still = list(names) == ["stills"]
        return (4 if is_still else 1) * (8 if self.device.type == "cuda" else 1)

    @torch.inference_mode()
    def _predict(self, arrays: Mapping[str, np.ndarray]) -> list[Prediction]:
        outputs = self.model.predict({name: to_tensor(array, self.device) for name, array in arrays.items()})
        values = {name: value.float().cpu().numpy() for name, value in outputs.items()}
        return [{name: value[row] for name, value in values.items()} for row in range(len(values["logit"]))]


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
    [run], chosen = open_runs([run], [model] if model else []), choose_device(device)
    return Detector(run, load_model(run).to(chosen).for_inference(), chosen)


def choose_device(device: Device) -> torch.device:
    if device not in ("auto", "cpu", "cuda"):
        raise DfpipeError(f"There is no device {device!r}: choose from auto, cpu, cuda.")
    if device == "cuda" and not torch.cuda.is_available():
        raise DfpipeError("PyTorch finds no CUDA GPU here: use --device cpu, or install its CUDA build.")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


def to_tensor(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Arrays travel to the device at their stored width; floats are widened there."""
    tensor = torch.from_numpy(np.require(array, requirements=("C", "W"))).to(device)
    return tensor.float() if tensor.is_floating_point() else tensor


def _middle_still(frames: np.ndarray) -> np.ndarray:
    return cv2.warpAffine(
        frames[CLIP_FRAMES // 2], CROP_TO_STILL, (STILL_SIZE, STILL_SIZE), flags=cv2.INTER_CUBIC
    )
