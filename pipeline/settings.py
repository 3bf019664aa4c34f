"""Every choice that changes a stored pixel. Light to import: the command line reads its choices here."""

from dataclasses import dataclass
from typing import Literal

CLIP_FRAMES = 32
CROP_SIZE = 224
SPECTRUM_BINS = CLIP_FRAMES // 2

Crop = Literal["aligned", "box"]
Residual = Literal["wrapped", "signed"]
Faces = Literal["insightface", "cascade"]
Device = Literal["auto", "cpu", "cuda"]
Split = Literal["train", "val", "test"]


@dataclass(frozen=True)
class Settings:
    """What a store was made with, and so what a model trained on it must be fed."""

    crop: Crop = "aligned"
    residual: Residual = "wrapped"
    faces: Faces = "insightface"

    def __str__(self) -> str:
        return f"{self.crop} crops, {self.residual} residual, {self.faces} faces"
