"""What happens to a video after it is made, whether or not it was forged: blur, rescaling, noise, coding."""

import cv2
import numpy as np

from pipeline.settings import CROP_SIZE

_SIZE = (CROP_SIZE, CROP_SIZE)
_ODDS = {"blur": 0.25, "rescale": 0.4, "noise": 0.3, "compress": 0.6}


def degrade(frames: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """uint8 (T, 224, 224, 3) to the same, by at least one of the four. No draw depends on the pixels."""
    chosen = {name for name, odds in _ODDS.items() if random.random() < odds} or {"compress"}
    images = list(frames)
    if "blur" in chosen:
        sigma = random.uniform(0.5, 2)
        images = [cv2.GaussianBlur(image, (0, 0), sigma) for image in images]
    # Noise and coding come at the video's resolution, which is seldom the crop's.
    side = int(random.uniform(0.35, 0.95) * CROP_SIZE) if "rescale" in chosen else CROP_SIZE
    images = [cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA) for image in images]
    if "noise" in chosen:
        images = _add_noise(images, random)
    if "compress" in chosen:
        images = _compress(images, int(random.integers(25, 90)))
    return np.stack([cv2.resize(image, _SIZE) for image in images])


def _add_noise(images: list[np.ndarray], random: np.random.Generator) -> list[np.ndarray]:
    """Each frame takes its own stretch of one field, since normals are slow to draw."""
    sigma, size = np.exp(random.uniform(np.log(2), np.log(32))), images[0].size
    shared = random.uniform(0, 1)  # the part of the variance that the channels have in common
    field = random.standard_normal((2 * size // 3, 4), np.float32)
    field = sigma * ((1 - shared) ** 0.5 * field[:, :3] + shared**0.5 * field[:, 3:])
    levels = field.round().astype(np.int16).ravel()
    starts = 3 * random.choice(size // 3, len(images), replace=False)
    return [
        cv2.add(image, levels[start : start + size].reshape(image.shape), dtype=cv2.CV_8U)
        for image, start in zip(images, starts, strict=True)
    ]


def _compress(images: list[np.ndarray], quality: int) -> list[np.ndarray]:
    """As a video codec does, code each frame's change from the last. Small changes are lost, so that still
    parts freeze, where a JPEG of each frame would make them flicker.
    """
    coded = [_jpeg(images[0], quality)]
    for image in images[1:]:
        change = _jpeg(cv2.addWeighted(image, 1, coded[-1], -1, 128), quality)
        coded.append(cv2.addWeighted(coded[-1], 1, change, 1, -128))
    return coded


def _jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    _, data = cv2.imencode(
        ".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality]
    )
    decoded = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)
    assert decoded is not None
    return decoded
