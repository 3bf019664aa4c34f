"""Made-up fakes from training stills, and the augmentation that real and fake stills share."""

from typing import Literal

import cv2
import numpy as np

from dfpipe.detector.data.augment import draw_colours, draw_outline, jpeg
from dfpipe.detector.scoring import CROP_TO_STILL
from dfpipe.records import STILL_SIZE

Augmentation = Literal["none", "usual", "harsh"]

_SIZE = (STILL_SIZE, STILL_SIZE)
_FACE = (128, 150)  # its centre, as x and y
_SKIN = np.s_[120:200, 90:166]
_GRID = np.dstack(np.meshgrid(*2 * [np.arange(STILL_SIZE, dtype=np.float32)]))


def forge_still(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A self-blended fake (SBI, CVPR 2022), whose face is a warped, recoloured and resampled copy."""
    copy = _resampled(_recoloured(_warped(image, random), random), random, 55, 205)
    if random.random() < 0.25:
        copy = _sharpened(copy, random)
    weight = cv2.warpAffine(draw_outline(random), CROP_TO_STILL, _SIZE)
    return cv2.blendLinear(copy, image, weight, 1 - weight)


def augment_still(image: np.ndarray, kind: Augmentation, random: np.random.Generator) -> np.ndarray:
    """No draw depends on the pixels, so a fake and its original that share a seed are changed alike."""
    return {"usual": _usual, "harsh": _harsh}[kind](image, random) if kind != "none" else image


def _usual(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """GenD's augmentation, which is much like that of most frame-based detectors."""
    image = _moved(
        image, random.uniform(-10, 10), random.uniform(0.9, 1.1), random.uniform(-0.1, 0.1, 2) * STILL_SIZE
    )
    if random.random() < 0.1:
        image = cv2.GaussianBlur(image, (0, 0), random.uniform(0.5, 2))
    gain, offset = random.uniform(0.9, 1.1), random.uniform(-25, 25)
    return jpeg(cv2.addWeighted(image, gain, image, 0, offset), int(random.integers(40, 101)))


def _harsh(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Also small, dim, noisy and tightly framed faces, so that none of that can stand in for the label."""
    if random.random() < 0.3:
        image = _resampled(image, random, 70, 220)
    if random.random() < 0.1:
        image = cv2.GaussianBlur(image, (0, 0), random.uniform(0.5, 1.5))
    if random.random() < 0.12:
        image = _sharpened(image, random)
    gain = random.uniform(0.35, 0.8) if random.random() < 0.2 else random.uniform(0.85, 1.15)
    curve = (
        255
        * np.linspace(0, 1, 256)[:, None] ** np.exp(random.normal(0, 0.18))
        * gain
        * np.exp(random.normal(0, 0.05, 3))
    )
    image = cv2.LUT(image, (curve + random.uniform(-8, 12)).clip(0, 255).astype(np.uint8)[None])
    saturation = 0 if random.random() < 0.03 else random.uniform(0.7, 1.25)
    image = cv2.transform(image, saturation * np.eye(3) + (1 - saturation) / 3)
    if random.random() < 0.2:
        side = int(random.uniform(100, STILL_SIZE))
        noise = random.uniform(1, 7) * random.standard_normal((side, side, 3), np.float32)
        image = cv2.add(image, _resized(noise, STILL_SIZE), dtype=cv2.CV_8U)
    if random.random() < 0.6:  # at another size, so that the blocks fall anywhere
        image = _resized(
            jpeg(_resized(image, int(random.uniform(130, 330))), int(random.integers(35, 98))), STILL_SIZE
        )
    if random.random() < 0.25:  # as where a video is cropped close to the face
        top, bottom, left, right = random.integers([20, 1, 5, 5], [75, 30, 50, 50]) * (random.random(4) < 0.5)
        inside = image[top : STILL_SIZE - bottom, left : STILL_SIZE - right]
        image = np.pad(inside, ((top, bottom), (left, right), (0, 0)))
    return _moved(image, random.normal(0, 3.5), np.exp(random.normal(0, 0.05)), random.normal(0, 4, 2))


def _moved(image: np.ndarray, degrees: float, scale: float, shift: np.ndarray) -> np.ndarray:
    transform = cv2.getRotationMatrix2D(_FACE, degrees, scale)
    transform[:, 2] += shift
    return cv2.warpAffine(image, transform, _SIZE, flags=cv2.INTER_CUBIC)


def _warped(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    bend = _resized(random.normal(0, random.uniform(0, 3), (7, 7, 2)).astype(np.float32), STILL_SIZE)
    motion = random.normal(0, 1, (2, 3)) * [(0.02, 0.015, 1.8), (0.015, 0.02, 1.8)]
    places = _GRID + bend + cv2.transform(_GRID - np.array(_FACE, np.float32), motion)
    return cv2.remap(image, places, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT)


def _recoloured(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return cv2.transform(image, draw_colours(image[_SKIN].mean(axis=(0, 1)), 1, random)[0])


def _resampled(image: np.ndarray, random: np.random.Generator, smallest: int, largest: int) -> np.ndarray:
    small = _resized(image, int(np.exp(random.uniform(np.log(smallest), np.log(largest)))))
    return cv2.resize(
        small,
        _SIZE,
        interpolation=int(random.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4])),
    )


def _sharpened(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    amount = random.uniform(0.3, 1.2)
    return cv2.addWeighted(
        image, 1 + amount, cv2.GaussianBlur(image, (0, 0), random.uniform(0.8, 2)), -amount, 0
    )


def _resized(image: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(
        image, (side, side), interpolation=cv2.INTER_AREA if side < len(image) else cv2.INTER_CUBIC
    )
