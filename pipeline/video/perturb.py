"""The DeeperForensics perturbations, JPEG, WebP and a platform's re-encoding, on whole upright frames."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cache, partial
from itertools import groupby
from statistics import NormalDist

import av
import cv2
import numpy as np

from dfpipe.errors import VideoError
from dfpipe.pipeline.video.colour import split_planes
from dfpipe.pipeline.video.frame import Frame, Geometry
from dfpipe.pipeline.video.perturbations import LEVELS, REENCODE_CRFS, is_reencoded

_LUMA = np.array([0.299, 0.587, 0.114])
_YCBCR_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])  # full-range BT.601
_BLOCK_SIDE = 8
_STRIP_ROWS = 32  # noise is made in strips that stay in the cache


def perturb(frames: Iterator[np.ndarray], name: str, *, seed: int) -> Iterator[np.ndarray | av.VideoFrame]:
    """One new frame for each of `frames`, which have one size, in order.

    `compress` reads ahead, and gives the decoder's frames, padded to even sides: they take half the memory.
    """
    kind, _, level = name.partition(":")
    strength = LEVELS[kind][int(level) - 1]
    if kind == "compress":
        yield from _compress(frames, int(strength))
        return
    random = np.random.default_rng(seed)
    operations: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "saturation": lambda frame: cv2.transform(frame, strength * np.eye(3) + (1 - strength) * _LUMA),
        "contrast": lambda frame: cv2.convertScaleAbs(frame, alpha=strength),
        "block": lambda frame: _block(frame, int(strength), random),
        "noise": lambda frame: _noise(frame, strength, random),
        "blur": lambda frame: cv2.GaussianBlur(frame, (int(strength), int(strength)), strength / 6),
        "pixelate": lambda frame: _pixelate(frame, int(strength)),
        "jpeg": lambda frame: _recode(frame, ".jpg", [cv2.IMWRITE_JPEG_QUALITY, int(strength)]),
        "webp": lambda frame: _recode(frame, ".webp", [cv2.IMWRITE_WEBP_QUALITY, int(strength)]),
    }
    yield from map(operations[kind], frames)


def _block(frame: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    height, width = frame.shape[:2]
    frame = frame.copy()
    if count := count * (min(height, width) // 256):
        corners = random.integers(0, (height - _BLOCK_SIDE + 1, width - _BLOCK_SIDE + 1), (count, 2))
        for top, left in corners.tolist():
            frame[top : top + _BLOCK_SIDE, left : left + _BLOCK_SIDE] = 128
    return frame


@cache
def _normal_quantiles() -> np.ndarray:
    return np.array([NormalDist().inv_cdf((step + 0.5) / 2**16) for step in range(2**16)], np.float32)


def _noise(frame: np.ndarray, variance: float, random: np.random.Generator) -> np.ndarray:
    """The colour conversion is linear, so the noise is converted to RGB and the frame is left in it."""
    mixing = 255 * variance**0.5 * _YCBCR_TO_RGB
    noisy = np.empty(frame.shape, np.uint8)
    for top in range(0, len(frame), _STRIP_ROWS):
        strip = frame[top : top + _STRIP_ROWS]
        # Looking 16 random bits up in a table of quantiles is several times faster than drawing normals.
        bits = random.bit_generator.random_raw(-(-strip.size // 4)).view(np.uint16)[: strip.size]
        normals = _normal_quantiles().take(bits, mode="wrap").reshape(strip.shape)
        noisy[top : top + _STRIP_ROWS] = cv2.add(strip, cv2.transform(normals, mixing), dtype=cv2.CV_8U)
    return noisy


def _pixelate(frame: np.ndarray, factor: int) -> np.ndarray:
    height, width = frame.shape[:2]
    small = cv2.resize(frame, (max(width // factor, 1), max(height // factor, 1)))
    return cv2.resize(small, (width, height))


def _recode(frame: np.ndarray, suffix: str, options: list[int]) -> np.ndarray:
    is_encoded, data = cv2.imencode(suffix, cv2.cvtColor(frame, cv2.COLOR_RGB2BGR), options)
    if not is_encoded or (decoded := cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)) is None:
        raise VideoError(f"frames too large for {suffix[1:]}")
    return decoded


def _memory_options(num_pixels: int) -> dict[str, str]:
    """x264's default preset holds some 50 frames, which above 1080p is more than a worker may."""
    if num_pixels <= 1920 * 1088:
        return {}
    return {"rc-lookahead": "10"} if num_pixels <= 2560 * 1440 else {"tune": "zerolatency", "refs": "1"}


def _compress(frames: Iterator[np.ndarray], crf: int) -> Iterator[av.VideoFrame]:
    def even(frame: np.ndarray) -> av.VideoFrame:
        height, width = frame.shape[:2]
        return _to_yuv(np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge"))

    return _through_x264(map(even, frames), {"crf": str(crf)})


def _to_yuv(image: np.ndarray) -> av.VideoFrame:
    return av.VideoFrame.from_ndarray(image, format="rgb24").reformat(format="yuv420p", threads=1)


def _through_x264(pictures: Iterator[av.VideoFrame], options: dict[str, str]) -> Iterator[av.VideoFrame]:
    """Encodes yuv420p pictures of one even size, and decodes them again."""
    if (first := next(pictures, None)) is None:
        return
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = first.width, first.height, "yuv420p"
    # The quality of a CRF depends on the frame rate, which is taken to be the data sets' usual one.
    encoder.framerate, encoder.time_base = Fraction(30), Fraction(1, 30)
    # Without cpu-independent, x264's output can change from run to run on processors with AVX-512.
    encoder.options = {
        **options,
        "x264-params": "cpu-independent=1",
        **_memory_options(first.width * first.height),
    }
    decoder = av.CodecContext.create("h264", "r")
    encoder.thread_count = decoder.thread_count = 1

    def packets() -> Iterator[av.Packet | None]:
        for index, picture in enumerate(itertools.chain([first], pictures)):
            picture.pts = index
            yield from encoder.encode(picture)
        yield from encoder.encode(None)
        yield None  # flushes the decoder

    for packet in packets():
        yield from decoder.decode(packet)


def _shrink(frame: Frame, size: tuple[int, int]) -> av.VideoFrame:
    """The upright frame at that size, antialiased, as yuv420p."""
    if not _is_plain(frame):
        return _to_yuv(cv2.resize(frame.rgb(), size, interpolation=cv2.INTER_AREA))
    halved = size[0] // 2, size[1] // 2
    planes = [
        cv2.resize(plane, own, interpolation=cv2.INTER_AREA).ravel()
        for plane, own in zip(frame.planes, (size, halved, halved), strict=True)
    ]
    return av.VideoFrame.from_numpy_buffer(
        np.concatenate(planes, dtype=np.uint8).reshape(-1, size[0]), format="yuv420p"
    )


def _is_plain(frame: Frame) -> bool:
    """Whether its planes can go to the encoder as they are, which saves two conversions."""
    is_upright = np.array_equal(frame.geometry.to_stored, np.eye(3))
    return is_upright and bool(frame.colours.luma) and not frame.colours.hdr_transfer


def perturbed_frames(frames: Iterator[Frame], name: str, *, seed: int) -> Iterator[Frame]:
    inside: deque[Frame] = deque()  # a codec holds some frames back

    def entering(run: Iterator[Frame]) -> Iterator[Frame]:
        for frame in run:
            inside.append(replace(frame, planes=[]))
            yield frame

    for size, run in groupby(frames, lambda frame: (frame.geometry.width, frame.geometry.height)):
        images: Iterator[np.ndarray | av.VideoFrame]
        if is_reencoded(name):
            level = int(name[-1]) - 1
            width, height = (2 * max(round(side * LEVELS["reencode"][level] / 2), 1) for side in size)
            size, options = (width, height), {"crf": str(REENCODE_CRFS[level]), "preset": "veryfast"}
            images = _through_x264(map(partial(_shrink, size=size), entering(run)), options)
        else:
            images = perturb(map(Frame.rgb, entering(run)), name, seed=seed)
        geometry = Geometry.of(*size)
        for image in images:
            source, (planes, colours) = inside.popleft(), split_planes(image)
            if is_reencoded(name) and _is_plain(source):
                colours = source.colours
            yield replace(source, planes=planes, colours=colours, geometry=geometry)
