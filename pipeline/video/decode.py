"""Decodes the frames that a player shows, in order, less every one that damage may have touched."""

import os
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

import av
import av.logging
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition
from av.video.frame import PictureType
from av.video.stream import VideoStream

from dfpipe.errors import VideoError
from dfpipe.files import require_regular
from dfpipe.pipeline.video.frame import DecodedFrame, check_size
from dfpipe.pipeline.video.pictures import PictureDecoder, open_picture
from dfpipe.pipeline.video.transport import starts_piece
from dfpipe.pipeline.workers import heartbeat
from dfpipe.records import VideoFacts

_MAX_B_FRAMES = 16
_REORDER_SECONDS = 0.3
# Joined pieces of MPEG-TS each have their own clock. Like FFmpeg, we close up a step back or a leap.
_LEAP_SECONDS = 10
_TRIAL_PACKETS = 100
# These keep no display times, and the ones that FFmpeg makes up for them are out of order.
_UNTIMED_FORMATS = {"avi", "h264", "hevc"}
# Demuxers skip damage, and the HEVC decoder a bad slice, with only a line in the log. Other lines are
# left alone, since sound files cause some on every frame.
_LOSS = re.compile(
    "Packet corrupt|exceeds containing master|Invalid length|EBML|asf skip|invalid padsize"
    "|Could not find ref|Skipping invalid undecodable"
)
_DATE_TAG = re.compile("date|creation_?time", re.IGNORECASE)


class VideoDecoder:
    def __init__(self, container: InputContainer, stream: VideoStream, file: BinaryIO) -> None:
        self._container, self._stream, self._file = container, stream, file
        check_size(stream.width, stream.height)
        stream.thread_count = 1
        # A bare stream's rate is in its codec's headers, and the demuxer's average is only a default.
        is_bare = Flags.no_timestamps in Flags(container.format.flags)
        self._rate = float(
            (is_bare and stream.guessed_rate) or stream.average_rate or stream.guessed_rate or 25
        )
        self._may_restart = Flags.ts_discont in Flags(container.format.flags)
        self._origin_seconds = float((stream.start_time or 0) * (stream.time_base or 0))
        self._untimed = container.format.name in _UNTIMED_FORMATS
        self.pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self.fault = (
            "the file is cut off" if promised_bytes(stream, file) > os.fstat(file.fileno()).st_size else None
        )
        self.num_frames = 0
        tags = stream.metadata | container.metadata
        self.facts = VideoFacts(
            width=round(stream.width * self.pixel_aspect),
            height=stream.height,
            codec=stream.codec_context.codec.canonical_name,
            container=container.format.name,
            bit_rate=stream.bit_rate or container.bit_rate or None,
            frame_rate=round(self._rate, 3),
            duration_seconds=self.duration_seconds,
            dates={name: text for name, text in tags.items() if _DATE_TAG.search(name)},
            is_picture=False,
        )

    @property
    def duration_seconds(self) -> float | None:
        """The header's word: good for an estimate, and no more."""
        if self._stream.duration and self._stream.time_base:
            return float(self._stream.duration * self._stream.time_base)
        return self._container.duration / av.time_base if self._container.duration else None

    @property
    def estimated_frames(self) -> int:
        return self._stream.frames or round((self.duration_seconds or 0) * min(self._rate, 120))

    def pictures(self, start_seconds: float = 0) -> Iterator[DecodedFrame]:
        """After a seek, frame numbers are worked out from the time."""
        if start_seconds:
            target = round((start_seconds + self._origin_seconds) * av.time_base)
            self._container.seek(target)
        first_index, seconds, period = (
            None if start_seconds else 0,
            start_seconds - 1 / self._rate,
            1 / self._rate,
        )
        shift = -self._origin_seconds
        ticks, per_second = (self._stream.time_base or 0).as_integer_ratio()
        for count, frame in self._sound_frames():
            stamp = frame.dts if self._untimed else frame.best_effort_timestamp
            if stamp is not None and ticks:
                previous, seconds = seconds, stamp * ticks / per_second + shift
                if (
                    self._may_restart
                    and count
                    and first_index is not None
                    and not -_REORDER_SECONDS < seconds - previous < _LEAP_SECONDS
                ):
                    shift, seconds = shift + previous + period - seconds, previous + period
                if previous - _REORDER_SECONDS < seconds < previous and count:
                    seconds = previous  # times in decoding order, as in a copy from AVI
                period = seconds - previous if count and seconds > previous else period
            else:
                seconds += period
            if first_index is None:
                first_index = round(seconds * self._rate) - count
            if not start_seconds or seconds >= start_seconds:
                yield DecodedFrame(frame, first_index + count, seconds)
        # The header may have had no duration, or only one piece's.
        if self.num_frames > 1 and seconds > (self.facts.duration_seconds or 0):
            self.facts = replace(self.facts, duration_seconds=round(seconds + period, 4))

    def _sound_frames(self) -> Iterator[tuple[int, av.VideoFrame]]:
        """Damage spreads to later frames until a key frame, and to the B-frames shown just before it.

        One more frame waits, since a demuxer notices a packet's overwritten end only at the next packet.
        """
        waiting: list[tuple[int, av.VideoFrame]] = []
        tainted = False
        for count, frame in self._frames():
            if frame is None or frame.is_corrupt:
                self.fault = self.fault or "the video is damaged"
                tainted, waiting = True, []
            elif frame.key_frame or not tainted:
                tainted = False
                waiting.append((count, frame))
                if frame.pict_type != PictureType.B or len(waiting) > _MAX_B_FRAMES:
                    yield from waiting[:-1]
                    waiting = waiting[-1:]
        yield from waiting

    def _frames(self) -> Iterator[tuple[int, av.VideoFrame | None]]:
        """None stands for a loss, after which decoding goes on from the next key frame."""
        count = num_packets = run = 0  # `run` packets have been decoded since the start, or a loss
        lost = False
        for packet, is_sound in self._packets():
            if lost and is_sound and packet.is_keyframe:
                lost, count, run = False, num_packets, 0
            num_packets += not packet.is_discard
            if lost:
                continue
            frames = _decode(packet, settled=run > _MAX_B_FRAMES) if is_sound else None
            run += 1
            if frames is None:
                lost = True
                self._stream.codec_context.flush_buffers()
                yield count, None
            for frame in frames or ():
                self.num_frames += 1
                yield count, frame
                count += 1

    def _packets(self) -> Iterator[tuple[av.Packet, bool]]:
        """Each with whether it is sound. A parser can lay a fault to the packet before the faulty one."""
        packets, suspect = self._demux(), False
        ahead: deque[tuple[av.Packet, bool]] = deque()
        while entry := ahead.popleft() if ahead else next(packets, None):
            packet, faulty = entry
            if faulty and self._container.format.name == "mpegts":  # it takes each seam for a loss
                ahead.extend(islice(packets, 2 - len(ahead)))
                faulty = not any(starts_piece(self._file, later) for later, _ in ahead)
            yield packet, not (faulty or suspect)
            suspect = faulty

    def _demux(self) -> Iterator[tuple[av.Packet, bool]]:
        """Each with whether the demuxer found a fault."""
        packets = self._container.demux(self._stream)
        while True:
            heartbeat()
            try:
                with logged_losses() as losses:
                    packet = next(packets, None)
            except av.FFmpegError:
                yield av.Packet(), True
                return
            if packet is None:
                return
            # An empty one stands for a repeated frame, and the decoder would take it for the end.
            if packet.size or packet.dts is None:
                yield packet, packet.is_corrupt or bool(losses)


Decoder = VideoDecoder | PictureDecoder


def _decode(packet: av.Packet, *, settled: bool) -> list[av.VideoFrame] | None:
    """Until it has `settled`, a decoder that started midway misses frames that it does not need."""
    try:
        with logged_losses() as losses:
            frames = packet.decode()
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        return None
    return None if losses and settled else cast(list[av.VideoFrame], frames)


@contextmanager
def open_video(path: Path) -> Iterator[Decoder]:
    """Raises OSError where the file cannot be read, and VideoError where it can but is no usable video."""
    require_regular(path)
    with path.open("rb") as file:
        if not file.peek(1):
            raise VideoError("the file is empty")
        if picture := open_picture(file):
            yield picture
            return
        with _open_container(file) as container:
            if len(streams := _video_streams(container)) == 1:
                yield VideoDecoder(container, streams[0], file)
                return
            index = _main_stream(container, streams).index
        with _open_container(file) as container:  # choosing has read some of it
            yield VideoDecoder(container, cast(VideoStream, container.streams[index]), file)


def _open_container(file: BinaryIO) -> InputContainer:
    # Through a file object, no name is taken for a URL or a pattern. With no protocol allowed,
    # a playlist that poses as a video opens nothing else.
    file.seek(0)
    try:
        container = av.open(
            file, "r", metadata_errors="ignore", container_options={"protocol_whitelist": "none"}
        )
    except (av.FFmpegError, ValueError):
        raise VideoError("not a video, or a download that was cut off") from None
    if container.metadata.get("major_brand") in ("heic", "heix", "mif1"):  # FFmpeg would give one tile of it
        container.close()
        raise VideoError("HEIC pictures are not read: convert it to JPEG or PNG")
    return container


def _video_streams(container: InputContainer) -> list[VideoStream]:
    streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
    if not streams:
        raise VideoError("the file has no video stream")
    streams = [stream for stream in streams if stream.codec_context]
    if not streams:
        raise VideoError("the video's codec is not supported")
    return streams


def _main_stream(container: InputContainer, streams: list[VideoStream]) -> VideoStream:
    """Cover art and a motion photo's pictures are streams too, and not every header counts their frames."""
    counts: Counter[int] = Counter()
    with logged_losses(), suppress(av.FFmpegError):
        counts.update(it.stream.index for it in islice(container.demux(streams), _TRIAL_PACKETS) if it.size)
    most = max(counts.values(), default=0)

    def rank(stream: VideoStream) -> tuple[bool, bool, int]:
        is_default = bool(stream.disposition & Disposition.default)
        return 5 * counts[stream.index] > most, is_default, stream.width * stream.height

    return max(streams, key=rank)


@contextmanager
def logged_losses() -> Iterator[list[str]]:
    """The list fills on leaving. FFmpeg's log belongs to the whole process, so it is only borrowed."""
    level, skips = av.logging.get_level(), av.logging.get_skip_repeated()
    losses: list[str] = []
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as lines:
            yield losses
        losses += [text for _, _, text in lines if _LOSS.search(text)]
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skips)


def promised_bytes(stream: VideoStream, file: BinaryIO) -> int:
    """The file's size by its own account. A cut-off download otherwise looks like a shorter video."""
    position = file.tell()
    file.seek(0)
    head = file.read(128)
    file.seek(position)
    if head.startswith(b"RIFF") and head[4:8] != b"\xff" * 4:
        return int.from_bytes(head[4:8], "little")
    before, segment, size = head.partition(b"\x18\x53\x80\x67\x01")  # Matroska's body, and its 7-byte size
    if segment:
        return 0 if size[:7] == b"\xff" * 7 else len(before) + 12 + int.from_bytes(size[:7])
    entries = stream.index_entries
    return entries[len(entries) - 1].pos + entries[len(entries) - 1].size if len(entries) else 0
