"""One folder for each video's clips, named `videos/<xx>/<key>.<extent>`.

The key is the file's content and its perturbation. The extent is `all`, or `first8` where `--max-clips 8`
stopped the decoding. Its clips never change: a longer extent, which starts with the same ones, replaces it.
A fake's folder may gain the array `mask`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dfpipe.errors import DamagedStoreError
from dfpipe.pipeline.store import documents
from dfpipe.pipeline.store.arrays import ARRAYS, FRAMES, MASK, SPECTRUM, ArrayWriter
from dfpipe.pipeline.store.staging import Staging
from dfpipe.records import Clip, Outcome

T = TypeVar("T")
FOLDER = "videos"
_CLIP_FIELDS = [field.name for field in fields(Clip) if field.name != "arrays"]


def pixel_key(sha256: str, perturbation: str | None) -> str:
    return sha256[:32] + (f"-{perturbation.replace(':', '')}" if perturbation else "")


def folder_name(key: str, max_clips: int) -> str:
    return f"{FOLDER}/{key[:2]}/{key}.{f'first{max_clips}' if max_clips else 'all'}"


def covers(stored_max_clips: int, wanted_max_clips: int) -> bool:
    return (stored_max_clips or math.inf) >= (wanted_max_clips or math.inf)


def versions(store: Path, key: str) -> list[Path]:
    """The key's folders, longest extent first. There is more than one only while one replaces another."""
    parent = store / FOLDER / key[:2]
    names = [name for name in documents.members(parent) if name.startswith(f"{key}.")]
    extents = {name: int(name.partition(".first")[2] or 0) or math.inf for name in names}
    return [parent / name for name in sorted(names, key=extents.__getitem__, reverse=True)]


def all_extents(store: Path) -> dict[str, list[int]]:
    """The `max_clips` of every folder in the store, by key."""
    found: dict[str, list[int]] = {}
    for prefix in documents.members(store / FOLDER):
        for name in documents.members(store / FOLDER / prefix):
            found.setdefault(name.partition(".")[0], []).append(int(name.partition(".first")[2] or 0))
    return found


def write(stage: Staging, key: str, clips: Iterable[Clip], outcome: Callable[[], Outcome]) -> Outcome:
    """Publishes a video whole or not at all. `outcome` is asked once the clips have run out."""
    with stage.draft() as draft:
        frames, spectra, described = ArrayWriter(FRAMES, draft), ArrayWriter(SPECTRUM, draft), []
        for clip in clips:
            frames.append(clip.frames)
            spectra.append(clip.spectrum)
            described.append(
                {name: getattr(clip, name) for name in _CLIP_FIELDS} | {"transform": clip.transform.tolist()}
            )
        result = outcome()
        if result.num_clips:
            frames.close()
            spectra.close()
        else:  # clips that came before a refusal go with it
            described = []
            for array in (FRAMES, SPECTRUM):
                stage.remove(draft / array.name)
        (draft / documents.NAME).write_bytes(documents.seal({**asdict(result), "clips": described}))
        stage.publish(draft, stage.store / folder_name(key, result.max_clips))
    return result


def read_outcome(folder: Path) -> Outcome:
    attributes = documents.read_attributes(folder)
    return Outcome(
        **{field.name: attributes[field.name] for field in fields(Outcome) if field.name in attributes}
    )


def check(folder: Path) -> None:
    """Reads every byte, and raises DamagedStoreError for a wrong or missing one."""
    num_clips = read_outcome(folder).num_clips
    for clip, names in enumerate(_array_names(folder, num_clips) if num_clips else ()):
        for name in names:
            ARRAYS[name].read_chunk(folder, clip)


@dataclass(frozen=True)
class StoredVideo:
    """Reads one video's folder, and follows it when a running `extract` replaces it with a longer one."""

    store: Path
    folder: str
    video_id: str

    def read(self, reader: Callable[[Path], T]) -> T:
        try:
            try:
                return reader(self.store / self.folder)
            except FileNotFoundError:
                longer = versions(self.store, Path(self.folder).name.partition(".")[0])
                if not longer:
                    raise DamagedStoreError(f"{self.store / self.folder} is missing") from None
                return reader(longer[0])
        except DamagedStoreError as error:
            raise DamagedStoreError(
                f"The clips of {self.video_id} are damaged ({error}): "
                "run `dfpipe info --verify`, then `dfpipe extract` again."
            ) from None

    def clips(self, num_clips: int) -> list[Clip]:
        def read_clips(folder: Path) -> list[Clip]:
            described = documents.read_attributes(folder)["clips"]
            if len(described) < num_clips:
                raise DamagedStoreError(f"{folder} has {len(described)} of {num_clips} clips")
            names = _array_names(folder, len(described))
            return [self._clip(index, described[index], names[index]) for index in range(num_clips)]

        return self.read(read_clips)

    def _clip(self, index: int, described: dict[str, Any], names: tuple[str, ...]) -> Clip:
        described["transform"] = np.array(described["transform"])
        return Clip(**described, arrays=_StoredArrays(self, index, names))


@dataclass(frozen=True, eq=False)
class _StoredArrays(Mapping[str, np.ndarray]):
    video: StoredVideo
    index: int
    names: tuple[str, ...]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.names:
            raise KeyError(name)
        return self.video.read(lambda folder: ARRAYS[name].read(folder, self.index))

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def _array_names(folder: Path, num_clips: int) -> list[tuple[str, ...]]:
    """The arrays that each clip of a video has, with their documents checked."""
    present = {path.name for path in folder.iterdir()}
    if absent := {FRAMES.name, SPECTRUM.name} - present:
        raise DamagedStoreError(f"{folder / min(absent)} is missing")
    names = (FRAMES.name, SPECTRUM.name)
    for name in names:
        documents.read_attributes(folder / name)
    if MASK.name not in present:
        return [names] * num_clips
    gaps = documents.read_attributes(folder / MASK.name)["gaps"]
    return [names if gap else (*names, MASK.name) for gap in gaps]
