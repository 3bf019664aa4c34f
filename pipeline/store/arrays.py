"""Sharded Zarr v3 arrays with one clip or still a chunk, written as a stream and never read as zeros.

The `zarr` package reads them all, and a test holds it to that. It is not used here, because it returns
zeros for a missing chunk, needs a whole shard in memory, and runs these filters many times more slowly.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from numcodecs import Zstd
from pyzstd import CParameter, Strategy, compress

from dfpipe.errors import DamagedStoreError
from dfpipe.pipeline.store import documents
from dfpipe.records import CLIP_FRAMES, CROP_SIZE, SPECTRUM_BINS, STILL_SIZE

SHARD_CLIPS = 8
_ABSENT = 2**64 - 1
_BYTES = {"name": "bytes", "configuration": {"endian": "little"}}
_CRC = {"name": "crc32c"}
# Differences between pixels hold few repeats, so nearly all the gain is entropy coding. This hardly searches,
# which makes it twice as fast as level 1 and 4 % larger.
_FORCE_ENTROPY_CODING = {1002: 1}  # ZSTD_c_literalCompressionMode, which the binding does not name
_ZSTD = {
    CParameter.strategy: Strategy.fast,
    CParameter.targetLength: 128,
    CParameter.windowLog: 17,
    CParameter.hashLog: 6,
    CParameter.minMatch: 7,
    **_FORCE_ENTROPY_CODING,
}


@dataclass(frozen=True)
class ClipArray:
    """One kind of array. Its first dimension, that of its `item`, is left out of `dimensions`."""

    name: str
    dtype: str
    dimensions: dict[str, int]
    differenced: tuple[int, ...] = ()  # the axes along which each value is stored less its neighbour
    item: str = "clip"
    shard_items: int = SHARD_CLIPS

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dimensions.values())

    def shard(self, folder: Path, clip: int) -> Path:
        return folder / self.name / f"c.{clip // self.shard_items}{'.0' * len(self.dimensions)}"

    def read(self, folder: Path, clip: int) -> np.ndarray:
        values = np.empty(self.shape, self.dtype)
        Zstd().decode(self.read_chunk(folder, clip), out=values)
        for axis in reversed(self.differenced):
            _accumulate(np.moveaxis(values, axis, 0))
        return values

    def read_chunk(self, folder: Path, clip: int) -> bytes:
        """The compressed chunk, checked. Raises FileNotFoundError where the video's whole folder is gone."""
        shard, index_bytes = self.shard(folder, clip), self.shard_items * 16 + 4
        try:
            with shard.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - index_bytes, 0))
                index = np.frombuffer(_read_checked(file, index_bytes, shard), "<u8").reshape(-1, 2)
                offset, size = index[clip % self.shard_items].tolist()
                if offset == _ABSENT:
                    raise DamagedStoreError(f"{shard} lacks {self.item} {clip}")
                file.seek(offset)
                return _read_checked(file, size, shard)
        except FileNotFoundError:
            if folder.is_dir():
                raise DamagedStoreError(f"{shard} is missing") from None
            raise

    def metadata(self, num_clips: int) -> dict[str, Any]:
        zstd = {"name": "zstd", "configuration": {"level": 1, "checksum": False}}
        sharding = {
            "chunk_shape": [1, *self.shape],
            "codecs": [*self._filters(), _BYTES, zstd, _CRC],
            "index_codecs": [_BYTES, _CRC],
            "index_location": "end",
        }
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [num_clips, *self.shape],
            "dimension_names": [self.item, *self.dimensions],
            "data_type": self.dtype,
            "fill_value": 0,
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": [self.shard_items, *self.shape]},
            },
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
        }

    def _filters(self) -> list[dict[str, Any]]:
        """Zarr's delta runs along the last axis, so each differenced axis takes a turn in last place."""
        filters: list[dict[str, Any]] = []
        natural = current = list(range(len(self.dimensions) + 1))
        delta = {"name": "numcodecs.delta", "configuration": {"dtype": np.dtype(self.dtype).str}}
        for axis in self.differenced:
            turned = [*natural[: axis + 1], *natural[axis + 2 :], axis + 1]
            filters += [_transpose(current, turned), delta]
            current = turned
        return [*filters, _transpose(current, natural)] if filters else []


FRAMES = ClipArray("frames", "uint8", {"time": CLIP_FRAMES, "y": CROP_SIZE, "x": CROP_SIZE, "rgb": 3}, (0, 1))
SPECTRUM = ClipArray("spectrum", "float16", {"frequency": SPECTRUM_BINS, "y": CROP_SIZE, "x": CROP_SIZE})
MASK_SIDE = 14
MASK = ClipArray("mask", "float16", {"time": CLIP_FRAMES, "patch_y": MASK_SIDE, "patch_x": MASK_SIDE})
STILLS = ClipArray("stills", "uint8", {"y": STILL_SIZE, "x": STILL_SIZE, "rgb": 3}, (0,), "still", 32)
ARRAYS = {array.name: array for array in (FRAMES, SPECTRUM, MASK, STILLS)}


class ArrayWriter:
    """Appends clips or stills to a new array in `folder`, holding none of them."""

    def __init__(self, array: ClipArray, folder: Path) -> None:
        self._array, self._folder = array, folder
        self._sizes: list[int] = []  # of the chunks in the open shard
        self._num_clips = 0

    def append(self, values: np.ndarray) -> None:
        assert values.shape == self._array.shape and values.dtype == self._array.dtype
        if not self._num_clips:
            (self._folder / self._array.name).mkdir()
        for axis in self._array.differenced:
            values = _difference(values, axis)
        chunk = compress(np.ascontiguousarray(values).view(np.uint8).ravel().data, _ZSTD)
        with self._array.shard(self._folder, self._num_clips).open("ab") as file:
            file.writelines([chunk, _checksum(chunk)])
        self._sizes.append(len(chunk) + 4)
        self._num_clips += 1
        if len(self._sizes) == self._array.shard_items:
            self._close_shard()

    def close(self, **attributes: Any) -> None:
        """An empty array is written only where it has attributes to keep."""
        if self._sizes:
            self._close_shard()
        if self._num_clips or attributes:
            (self._folder / self._array.name).mkdir(exist_ok=True)
            document = documents.seal(attributes, self._array.metadata(self._num_clips))
            (self._folder / self._array.name / documents.NAME).write_bytes(document)

    def _close_shard(self) -> None:
        index = np.full((self._array.shard_items, 2), _ABSENT, "<u8")
        index[: len(self._sizes)] = np.column_stack([np.cumsum([0, *self._sizes[:-1]]), self._sizes])
        with self._array.shard(self._folder, self._num_clips - 1).open("ab") as file:
            file.writelines([index.tobytes(), _checksum(index.tobytes())])
        self._sizes = []


def _transpose(source: list[int], target: list[int]) -> dict[str, Any]:
    return {"name": "transpose", "configuration": {"order": [source.index(axis) for axis in target]}}


def _difference(values: np.ndarray, axis: int) -> np.ndarray:
    """numcodecs' delta with `axis` last, without moving the values: each line continues the last."""
    result = np.empty_like(values, order="C")
    source, target = np.moveaxis(values, axis, 0), np.moveaxis(result, axis, 0)
    np.subtract(source[1:], source[:-1], out=target[1:])
    first = source[0].flatten()
    first[1:] -= source[-1].ravel()[:-1]
    target[0] = first.reshape(target.shape[1:])
    return result


def _accumulate(lines: np.ndarray) -> None:
    """Undoes `_difference` along the first axis, in place."""
    line_ends = np.cumsum(np.add.reduce(lines, dtype=lines.dtype), dtype=lines.dtype)
    lines[0] += np.insert(line_ends[:-1], 0, 0).reshape(lines.shape[1:])
    for step in range(1, len(lines)):
        lines[step] += lines[step - 1]


def _checksum(data: bytes) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(4, "little")


def _read_checked(file: BinaryIO, size: int, shard: Path) -> bytes:
    body = file.read(size - 4)
    if _checksum(body) != file.read(4):
        raise DamagedStoreError(f"{shard} fails its checksum")
    return body
