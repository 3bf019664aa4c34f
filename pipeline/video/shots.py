"""Pictures to Frames, with a new shot at each long gap, run of damage and change of size, and cuts marked."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, groupby
from statistics import median

import av
import cv2
import numpy as np
from av.filter import Graph

from dfpipe.pipeline.video.colour import split_planes
from dfpipe.pipeline.video.decode import Decoder
from dfpipe.pipeline.video.frame import DecodedFrame, Frame, Geometry, check_size

# A gap in time is longer than both of these. Raising them lets longer stutters into a clip.
GAP_SECONDS = 0.5
GAP_PERIODS = 3.5
# A cut changes the picture by this many gray levels, and this many times as much as the frames before did.
CUT_LEVELS = 10
CUT_RATIO = 3
_RECENT_SECONDS = 0.42  # these hold two new frames of even a slow call
GAPS, DAMAGE, SIZES = "gaps in time", "damaged frames", "changes of size"


def read_frames(decoder: Decoder, start_seconds: float = 0) -> Iterator[Frame]:
    runs = groupby(
        decoder.pictures(start_seconds), lambda it: (it.frame.width, it.frame.height, it.frame.format.name)
    )
    for (width, height, _), run in runs:
        first = next(run)
        geometry = Geometry.of(
            width, height, pixel_aspect=decoder.pixel_aspect, turn=_display_turn(first.frame)
        )
        if not decoder.facts.is_picture:  # cameras take larger pictures, and only one is held
            check_size(geometry.width, geometry.height)
        if not first.index:  # only a frame tells how the video is turned
            decoder.facts = replace(decoder.facts, width=geometry.width, height=geometry.height)
        breaks = _Breaks()
        for picture in _deinterlaced(chain([first], run)):
            frame = Frame(picture.index, picture.seconds, *split_planes(picture.frame), geometry)
            breaks.mark(frame)
            yield frame


class _Breaks:
    def __init__(self) -> None:
        self._last: tuple[int, float, np.ndarray] | None = None
        self._periods: deque[float] = deque(maxlen=15)
        self._changes: deque[float] = deque([0, 0], maxlen=60)

    def _usual_period(self) -> float:
        return median(self._periods or [0.1])

    def mark(self, frame: Frame) -> None:
        # Sparse samples, then averaged: this sees the layout, and neither noise nor small movements.
        samples = cv2.resize(frame.planes[0], (48, 28), interpolation=cv2.INTER_NEAREST)
        layout = cv2.resize(samples, (24, 14), interpolation=cv2.INTER_AREA)
        last, self._last = self._last, (frame.index, frame.seconds, layout)
        if last is None or frame.index != last[0] + 1:
            frame.shot_cause = DAMAGE if last else SIZES  # the first frame of all has nothing to break
            return
        period, change = frame.seconds - last[1], cv2.norm(layout, last[2], cv2.NORM_L1) / layout.size
        if period < 0 or (period > GAP_SECONDS and period > GAP_PERIODS * self._usual_period()):
            frame.shot_cause = GAPS
        if change > CUT_LEVELS:
            recent = [*self._changes][-max(round(_RECENT_SECONDS / self._usual_period()), 6) :]
            frame.is_cut = change > CUT_RATIO * sorted(recent)[-2]
        if period > 0:
            self._periods.append(period)
        self._changes.append(change)


def _display_turn(frame: av.VideoFrame) -> np.ndarray | None:
    tag = frame.side_data.get("DISPLAYMATRIX")
    if tag is None:
        return None
    turn = np.frombuffer(bytes(tag), np.int32).reshape(3, 3)[:2, :2].T.astype(float)
    return turn / np.linalg.norm(turn, axis=0) if np.linalg.det(turn) else None


def _deinterlaced(pictures: Iterator[DecodedFrame]) -> Iterator[DecodedFrame]:
    """One frame out for each frame in. The filter starts at the first interlaced one."""
    for first in pictures:
        if first.frame.interlaced_frame:
            break
        yield first
    else:
        return
    like, graph = first.frame, Graph()
    graph.threads = 1
    source = (
        f"video_size={like.width}x{like.height}:pix_fmt={like.format.name}:time_base={like.time_base or 1}"
    )
    graph.link_nodes(
        graph.add("buffer", f"{source}:colorspace={like.colorspace}:range={like.color_range}"),
        graph.add("bwdif", "mode=send_frame:deint=interlaced"),
        graph.add("buffersink"),
    ).configure()
    inside: deque[DecodedFrame] = deque()
    for picture in chain([first], pictures, [None]):
        graph.vpush(picture.frame if picture else None)
        if picture:
            inside.append(picture)
        while inside:
            try:
                inside[0].frame = graph.vpull()
            except (BlockingIOError, EOFError):
                break
            yield inside.popleft()
