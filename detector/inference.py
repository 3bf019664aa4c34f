"""Scoring clips with a run's weights."""

import os
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch

from dfpipe.detector.models.base import Model
from dfpipe.detector.runs import Run, open_run
from dfpipe.detector.weights import load_model
from dfpipe.errors import DfpipeError
from dfpipe.records import CLIP_FRAMES, CROP_SIZE, SPECTRUM_BINS, Clip, Device

Prediction = dict[str, np.ndarray]

_SHAPES = {
    "frames": (CLIP_FRAMES, CROP_SIZE, CROP_SIZE, 3),
    "spectrum": (SPECTRUM_BINS, CROP_SIZE, CROP_SIZE),
}


class Detector:
    """A run, ready to score. Clips go through one at a time, so that no score depends on its batch."""

    def __init__(self, run: Run, model: Model, device: torch.device) -> None:
        self.run = run
        self.device = device
        self._model = model

    def logits(self, frames: np.ndarray | None = None, spectra: np.ndarray | None = None) -> np.ndarray:
        """Score a batch of clips.

        Args:
            frames: uint8 RGB of shape (batch, 32, 224, 224, 3), or None if the model does not read frames.
            spectra: Floats of shape (batch, 16, 224, 224), or None if the model does not read spectra.

        Returns:
            One logit of P(fake) for each clip, of shape (batch,).

        Raises:
            DfpipeError: An array that the model reads is missing, or has another type or shape.
        """
        given = {"frames": frames, "spectrum": spectra}
        batch = {name: self._checked(name, given[name]) for name in self.run.inputs}
        if len({len(array) for array in batch.values()}) > 1:
            raise DfpipeError("frames and spectra differ in length: pass one of each for every clip.")
        clips = (dict(zip(batch, arrays, strict=True)) for arrays in zip(*batch.values(), strict=True))
        return np.array([predict(self._model, clip, self.device)["logit"] for clip in clips], np.float32)

    def clip_logits(self, clips: Iterable[Clip]) -> np.ndarray:
        """As `logits`, reading only the arrays that the model needs."""
        return np.array([prediction["logit"] for prediction in self.predictions(clips)], np.float32)

    def predictions(self, clips: Iterable[Clip]) -> Iterator[Prediction]:
        """For each clip its "logit", and the model's extras.

        PwTF adds "part_boxes", (parts, 4): the left, top, right and bottom of its proposals in crop pixels.
        The fused model adds "logit_spectrum" and "logit_frames", which add up to the logit.
        """
        return (predict(self._model, clip.arrays, self.device) for clip in clips)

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


def load_detector(run: Run | str | os.PathLike[str], *, device: Device = "auto") -> Detector:
    """The detector of a finished run. Nothing is downloaded."""
    run, chosen = open_run(run), choose_device(device)
    return Detector(run, load_model(run).to(chosen).for_inference(), chosen)


def choose_device(device: Device) -> torch.device:
    if device not in ("auto", "cpu", "cuda"):
        raise DfpipeError(f"There is no device {device!r}: choose from auto, cpu, cuda.")
    if device == "cuda" and not torch.cuda.is_available():
        raise DfpipeError("PyTorch finds no CUDA GPU here: use --device cpu, or install its CUDA build.")
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


@torch.inference_mode()
def predict(model: Model, arrays: Mapping[str, np.ndarray], device: torch.device) -> Prediction:
    """One clip through a model in its inference form."""
    batch = {name: to_tensor(arrays[name][None], device) for name in model.inputs}
    return {name: value[0].float().cpu().numpy() for name, value in model.predict(batch).items()}


def to_tensor(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Arrays travel to the device at their stored width; floats are widened there."""
    tensor = torch.from_numpy(np.require(array, requirements=("C", "W"))).to(device)
    return tensor.float() if tensor.is_floating_point() else tensor
