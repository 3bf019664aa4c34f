"""Signs of damage that FFmpeg does not return as errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import av.logging
from av.video.stream import VideoStream

# Demuxers skip damage, and the HEVC decoder a bad slice, with only a line in the log. Other lines are
# left alone, since sound files cause some on every frame.
_LOSS = re.compile(
    "Packet corrupt|exceeds containing master|Invalid length|EBML|asf skip|invalid padsize"
    "|Could not find ref|Skipping invalid undecodable"
)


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
