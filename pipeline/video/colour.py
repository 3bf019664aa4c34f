"""From any pixel format to 8-bit planes, and from those to RGB by one exact rule."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, lru_cache

import av
import cv2
import numpy as np
from av.filter import Graph

_PLANAR = re.compile(r"(yuv[aj]?4[0-4]{2}|gbra?)p((?P<bits>9|10|12|14|16)le)?")
_FULL_RANGE = 2
_HDR_TRANSFERS = {16: "smpte2084", 18: "arib-std-b67"}  # PQ and HLG
# The red and blue shares of luma, by FFmpeg's colour space number. Others are read as BT.601, as FFmpeg does.
_BT601 = (0.299, 0.114)
_LUMA = {1: (0.2126, 0.0722), 4: (0.30, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}


@dataclass(frozen=True)
class Colours:
    """What three planes mean."""

    luma: tuple[float, float] | None = None  # None where they are red, green and blue already
    full_range: bool = True
    hdr_transfer: str | None = None

    @property
    def black(self) -> tuple[int, int, int]:
        return (0 if self.full_range else 16, 128, 128) if self.luma else (0, 0, 0)

    def to_rgb(self, planes: list[np.ndarray]) -> np.ndarray:
        """The planes have one size."""
        if self.hdr_transfer:
            codes = _interleave([*planes, np.zeros_like(planes[0])]).view("<u4")[..., 0]
            return cv2.cvtColor(_tone_map(self).take(codes)[..., None].view(np.uint8), cv2.COLOR_RGBA2RGB)
        merged = _interleave(planes)
        return cv2.transform(merged, _matrix(self.luma, self.full_range), dst=merged) if self.luma else merged


def _interleave(planes: list[np.ndarray]) -> np.ndarray:
    """OpenCV merges whole arrays three times as fast as views into a frame, even counting the copies."""
    return cv2.merge([np.ascontiguousarray(plane) for plane in planes])


def split_planes(frame: av.VideoFrame | np.ndarray) -> tuple[list[np.ndarray], Colours]:
    """Views of the decoder's own memory where the frame is 8-bit and planar. An array is RGB."""
    if isinstance(frame, np.ndarray):
        return list(cv2.split(frame)), Colours()
    layout = _planar_layout(frame.format.name, frame.colorspace, frame.color_range, frame.color_trc)
    if layout is None:
        if frame.colorspace not in _LUMA:
            frame.colorspace = 2  # the converter refuses reserved tags
        return split_planes(frame.to_ndarray(format="rgb24", threads=1))
    colours, order, bits = layout
    stored = frame.planes
    planes = [_view(stored[place], np.dtype("u1" if bits == 8 else "<u2")) for place in order]
    if bits > 8:
        scale = 255 / (2**bits - 1) if colours.full_range else 2.0 ** (8 - bits)
        planes = [cv2.convertScaleAbs(plane, alpha=scale) for plane in planes]
    return planes, colours


@cache
def _planar_layout(
    name: str, colorspace: int, color_range: int, transfer: int
) -> tuple[Colours, tuple[int, int, int], int] | None:
    """The planes' meaning, order and bits, or None for a format that FFmpeg must convert."""
    if not (match := _PLANAR.fullmatch(name)):
        return None
    bits = int(match["bits"] or 8)
    if name.startswith("gbr"):
        return Colours(), (2, 0, 1), bits
    full_range = color_range == _FULL_RANGE or name.startswith("yuvj")
    return Colours(_LUMA.get(colorspace, _BT601), full_range, _HDR_TRANSFERS.get(transfer)), (0, 1, 2), bits


def _view(plane: av.video.plane.VideoPlane, dtype: np.dtype) -> np.ndarray:
    strides = plane.line_size, dtype.itemsize
    return np.ndarray((plane.height, plane.width), dtype, memoryview(plane), strides=strides)


@cache
def _matrix(luma: tuple[float, float], full_range: bool) -> np.ndarray:
    red, blue = luma
    rgb_to_luma = np.array([red, 1 - red - blue, blue])
    from_rgb = np.array(
        [rgb_to_luma, ([0, 0, 1] - rgb_to_luma) / (2 - 2 * blue), ([1, 0, 0] - rgb_to_luma) / (2 - 2 * red)]
    )
    if not full_range:
        from_rgb *= np.array([[219], [224], [224]]) / 255
    to_rgb = np.linalg.inv(from_rgb)
    return np.column_stack([to_rgb, -to_rgb @ Colours(luma, full_range).black]).astype(np.float32)


@lru_cache(maxsize=2)
def _tone_map(colours: Colours) -> np.ndarray:
    """FFmpeg's tone mapping of every 8-bit colour, as RGBA, so that only faces pay for it and not frames."""
    graph = Graph()
    graph.threads = 1
    bt2020 = colours.luma != _LUMA[1]
    tags = {
        "color_trc": str(colours.hdr_transfer),
        "color_primaries": "bt2020" if bt2020 else "bt709",
        "colorspace": "bt2020nc" if bt2020 else "bt709",
        "range": "pc" if colours.full_range else "tv",
    }
    graph.link_nodes(
        graph.add_buffer(width=256, height=256, format="yuv444p", time_base=Fraction(1)),
        graph.add("setparams", **tags),
        graph.add("scale", "out_transfer=bt709:out_primaries=bt709"),
        graph.add("format", "rgba"),
        graph.add("buffersink"),
    ).configure()
    table = np.empty((256, 256, 256, 4), np.uint8)
    u, y = np.indices((256, 256), np.uint8)
    for v in range(256):
        graph.vpush(av.VideoFrame.from_ndarray(np.stack([y, u, np.full_like(y, v)]), format="yuv444p"))
        table[v] = graph.vpull().to_ndarray()
    return table.view("<u4").ravel()
