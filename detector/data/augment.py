"""Changes to a training clip's pixels: self-blended fakes, and losses of quality.

Self-blending follows SBI (CVPR 2022). A forgery tool draws each frame on its own, at a lower resolution than
the video's, and pastes the result in. So the copy here is resampled, recoloured and warped, and its place and
brightness tremble from frame to frame. Blur, rescaling, noise and coding befall real and fake clips alike.
"""

from itertools import pairwise

import cv2
import numpy as np

from dfpipe.detector.images import decode_jpeg, encode_jpeg
from dfpipe.records import CROP_SIZE

# What tools replace, as the left half of an outline in crop pixels, top to bottom, and how often it is drawn.
_REGIONS = (
    (0.35, ((70, 48), (42, 62), (38, 110), (50, 160), (74, 192), (100, 204))),  # the face, to the jaw
    (0.35, ((75, 50), (48, 60), (50, 100), (64, 150), (80, 174), (102, 180))),  # brows to lower lip
    (0.10, ((80, 22), (46, 42), (36, 100), (48, 160), (74, 192), (100, 204))),  # with the forehead
    (0.20, ((95, 100), (58, 112), (54, 145), (66, 178), (84, 194), (102, 200))),  # the lower face
)
_CENTRE = CROP_SIZE / 2
_SIZE = (CROP_SIZE, CROP_SIZE)
_COARSE = 4  # the face is followed in frames this many times smaller
_ODDS = {"blur": 0.25, "rescale": 0.4, "noise": 0.3, "compress": 0.6}


def self_blend(frames: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """uint8 (T, 224, 224, 3) to the same."""
    count = len(frames)
    outline, path = draw_outline(random), _follow_face(frames)
    tremble = random.uniform(0.2, 1) * _wander(random, (count, 2, 3)) * (0.008, 0.008, 1.0)
    offset = random.normal(0, 1, (2, 3)) * (0.025, 0.02, 2.0)
    bend = cv2.resize(
        random.normal(0, random.uniform(0, 3.5), (6, 6, 2)).astype(np.float32),
        _SIZE,
        None,
        0,
        0,
        cv2.INTER_CUBIC,
    )
    grid = np.dstack(np.meshgrid(*2 * [np.arange(CROP_SIZE, dtype=np.float32) - _CENTRE])) + bend
    colours = draw_colours(frames[::8, 80:150:4, 70:154:4].mean(axis=(0, 1, 2)), count, random)
    side = int(np.exp(random.uniform(np.log(48), np.log(180))))
    enlarge = int(random.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC]))
    sharpen = random.uniform(0.3, 1.2) if random.random() < 0.25 else 0

    blended = np.empty_like(frames)
    for index, frame in enumerate(frames):
        motion = np.eye(2, 3) + offset + tremble[index]
        motion[:, 2] += _CENTRE
        copy = cv2.remap(frame, cv2.transform(grid, motion), None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        copy = cv2.transform(cv2.resize(copy, (side, side), interpolation=cv2.INTER_AREA), colours[index])
        if sharpen:
            copy = cv2.addWeighted(copy, 1 + sharpen, cv2.GaussianBlur(copy, (5, 5), 0), -sharpen, 0)
        copy = cv2.resize(copy, _SIZE, interpolation=enlarge)
        weight = cv2.warpAffine(outline, np.c_[np.eye(2), path[index] + tremble[index, :, 2]], _SIZE)
        blended[index] = cv2.blendLinear(copy, frame, weight, 1 - weight)
    return blended


def draw_outline(random: np.random.Generator) -> np.ndarray:
    """The copy's weight, 0..1, with a seam from sharp to soft."""
    left = np.array(_REGIONS[random.choice(len(_REGIONS), p=[odds for odds, _ in _REGIONS])][1])
    points = np.concatenate([left, (left * (-1, 1) + (CROP_SIZE, 0))[::-1]])
    points = (points - _CENTRE) * random.uniform(0.9, 1.08, 2) + _CENTRE + random.normal(0, 3, points.shape)
    weight = np.zeros(_SIZE, np.float32)
    cv2.fillPoly(weight, [points.round().astype(np.int32)], 1.0)
    return cv2.GaussianBlur(weight, (0, 0), random.uniform(1.5, 8))


def _follow_face(frames: np.ndarray) -> np.ndarray:
    """(T, 2): the face's place in each frame. The crop stands still, at the mean of these."""
    side = CROP_SIZE // _COARSE
    window = cv2.createHanningWindow((side, side), cv2.CV_32F)
    small = [cv2.resize(frame[..., 1], (side, side), interpolation=cv2.INTER_AREA) for frame in frames]
    small = [(image - image.mean()).astype(np.float32) * window for image in small]
    steps = [cv2.phaseCorrelate(before, after)[0] for before, after in pairwise(small)]
    path = np.cumsum([(0, 0), *steps], axis=0) * _COARSE
    return (path - path.mean(axis=0)).clip(-CROP_SIZE / 6, CROP_SIZE / 6)


def draw_colours(skin: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """(count, 3, 4): for each frame, an affine map of RGB that moves the skin's mean colour only a little."""
    strength = random.uniform(0.4, 1.4)
    saturation = 1 + strength * random.uniform(-0.3, 0.15)
    contrast = 1 + strength * random.uniform(-0.3, 0.15)
    matrix = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
    tint = 1 + strength * (random.normal(0, 0.05) + random.normal(0, 0.025, 3))
    flicker = random.uniform(0, 0.02) * (_wander(random, (count, 1)) + _wander(random, (count, 3)) / 3)
    shifts = skin * (tint + flicker) - matrix @ skin
    return np.dstack([np.broadcast_to(matrix, (count, 3, 3)), shifts])


def _wander(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Noise of unit variance along the first axis, from new in each frame to drifting."""
    memory, noise = random.uniform(0, 0.8), random.normal(0, 1, shape)
    for index in range(1, len(noise)):
        noise[index] = memory * noise[index - 1] + (1 - memory**2) ** 0.5 * noise[index]
    return noise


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
    """Codes each frame's change from the last, as a video codec does.

    Small changes are lost, so that still parts freeze, where a JPEG of each frame would make them flicker.
    """
    coded = [jpeg(images[0], quality)]
    for image in images[1:]:
        change = jpeg(cv2.addWeighted(image, 1, coded[-1], -1, 128), quality)
        coded.append(cv2.addWeighted(coded[-1], 1, change, 1, -128))
    return coded


def jpeg(image: np.ndarray, quality: int) -> np.ndarray:
    return decode_jpeg(encode_jpeg(image, quality))
