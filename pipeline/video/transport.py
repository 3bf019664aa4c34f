"""Tells the seam between two joined pieces of MPEG-TS from a loss. FFmpeg reports both alike."""

import os
from typing import BinaryIO

import av

_SYNC = 0x47
_REACH = 2048  # transport packets, among which the stream's last one is looked for


def starts_piece(file: BinaryIO, packet: av.Packet) -> bool:
    """Whether the stream's count of transport packets breaks right before this frame, and cuts none short."""
    if packet.pos is None:
        return False
    head = os.pread(file.fileno(), 8, packet.pos)
    skip = 0 if head[0] == _SYNC else 4  # M2TS puts a time before each
    size, first = 188 + skip, head[skip : skip + 4]
    length = min(packet.pos // size, _REACH) * size
    before = os.pread(file.fileno(), length, packet.pos - length)
    headers = (before[start + skip : start + skip + 4] for start in range(length - size, -1, -size))
    last = next((it for it in headers if _stream_id(it) == _stream_id(first)), None)
    if last is None or (first[3] - last[3]) % 16 == 1:
        return False
    is_padded = last[3] & 0x20  # as a frame's last transport packet nearly always is
    restarts = first[3] % 16 == 0
    return bool((is_padded and (packet.is_keyframe or restarts)) or (packet.is_keyframe and restarts))


def _stream_id(header: bytes) -> tuple[int, int, int]:
    return header[0], header[1] & 0x1F, header[2]
