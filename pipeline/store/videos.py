"""One folder for each video's clips and stills, named `videos/<xx>/<key>.<extent>`.

The key is the file's content, its perturbation and the extractor's version. The extent is `all`, or `first8`
where `--max-clips 8` stopped the decoding. Its clips never change: a longer extent, which starts with the
same ones, replaces it. A fake's folder may gain the array `mask`, and one of extractor 1 the array `stills`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from dfpipe.errors import DamagedStoreError, TransientError
from dfpipe.pipeline.store import documents
from dfpipe.pipeline.store.arrays import ARRAYS, FRAMES, MASK, SPECTRUM, STILLS, ArrayWriter
from dfpipe.pipeline.store.staging import Staging
from dfpipe.records import EXTRACTOR, Clip, Outcome, Person, Still

T = TypeVar("T")
FOLDER = "videos"
DAMAGED_CLIPS = "its clips are damaged: run `dfpipe info --verify`, then extract again"


def pixel_key(sha256: str, perturbation: str | None, extractor: int = EXTRACTOR) -> str:
    parts = [sha256[:32], (perturbation or "").replace(":", ""), f"v{extractor}" * (extractor > 1)]
    return "-".join(filter(None, parts))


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


def write(stage: Staging, key: str, items: Iterable[Clip | Still], outcome: Callable[[], Outcome]) -> Outcome:
    """Publishes a video whole or not at all. `outcome` is asked once the items have run out."""
    with stage.draft() as draft:
        writers = {array.name: ArrayWriter(array, draft) for array in (FRAMES, SPECTRUM, STILLS)}
        clips: list[dict[str, Any]] = []
        stills: list[dict[str, Any]] = []
        for item in items:
            for name in writers.keys() & item.arrays.keys():
                writers[name].append(item.arrays[name])
            (clips if isinstance(item, Clip) else stills).append(_describe(item))
        result = outcome()
        if result.num_clips:
            writers[FRAMES.name].close()
            writers[SPECTRUM.name].close()
        if result.num_stills:
            writers[STILLS.name].close(stills=stills)
        if not (result.num_clips or result.num_stills):  # what came before a refusal goes with it
            clips = []
            for name in writers:
                stage.remove(draft / name)
        (draft / documents.NAME).write_bytes(documents.seal({**asdict(result), "clips": clips}))
        stage.publish(draft, stage.store / folder_name(key, result.max_clips))
    return result


def add_stills(
    stage: Staging, folder: Path, stills: Iterable[Still], changes: Callable[[], dict[str, Any]]
) -> None:
    """Gives an old video its stills. `changes` are to its outcome, and are kept with them."""
    with stage.draft() as draft:
        writer, described = ArrayWriter(STILLS, draft), []
        for still in stills:
            writer.append(still.image)
            described.append(_describe(still))
        writer.close(stills=described, outcome={**changes(), "num_stills": len(described)})
        add_array(draft / STILLS.name, folder)


def add_array(array: Path, folder: Path) -> None:
    """Moves it into a video's folder. Unlike `publish`, this brings back no folder that has just gone."""
    try:
        array.rename(folder / array.name)
    except OSError as error:
        if not folder.is_dir():
            raise TransientError("another command replaced its clips") from error
        if not (folder / array.name).is_dir():
            raise


def _describe(item: Clip | Still) -> dict[str, Any]:
    described = {it.name: getattr(item, it.name) for it in fields(item) if it.name != "arrays"}
    return described | {"transform": item.transform.tolist()}


def read_outcome(folder: Path) -> Outcome:
    attributes = documents.read_attributes(folder)
    if "num_stills" not in attributes:  # of format 1, to which they may have been added
        with suppress(FileNotFoundError):
            attributes |= documents.read_attributes(folder / STILLS.name)["outcome"]
    attributes["people"] = [
        Person(it["number"], tuple(it["tracks"]), list(map(tuple, it["spans"])), it["reason"])
        for it in attributes.get("people", ())
    ]
    return Outcome(
        **{field.name: attributes[field.name] for field in fields(Outcome) if field.name in attributes}
    )


def check(folder: Path) -> None:
    """Reads every byte, and raises DamagedStoreError for a wrong or missing one."""
    outcome = read_outcome(folder)
    for clip, names in enumerate(_array_names(folder, outcome.num_clips) if outcome.num_clips else ()):
        for name in names:
            ARRAYS[name].read_chunk(folder, clip)
    for still, _ in enumerate(_described_stills(folder, outcome.num_stills) if outcome.num_stills else ()):
        STILLS.read_chunk(folder, still)


def _described_stills(folder: Path, num_stills: int) -> list[dict[str, Any]]:
    if STILLS.name not in documents.members(folder) and folder.is_dir():
        raise DamagedStoreError(f"{folder / STILLS.name} is missing")
    described: list[dict[str, Any]] = documents.read_attributes(folder / STILLS.name)["stills"]
    if len(described) < num_stills:
        raise DamagedStoreError(f"{folder} has {len(described)} of {num_stills} stills")
    return described[:num_stills]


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

    def stills(self, num_stills: int) -> list[Still]:
        """In time order, which with several faces is not quite that of the array."""
        stills = []
        for index, described in enumerate(self.read(lambda folder: _described_stills(folder, num_stills))):
            described.update(transform=np.array(described["transform"]), box=tuple(described["box"]))
            stills.append(Still(**described, arrays=_StoredArrays(self, index, (STILLS.name,))))
        return sorted(stills, key=lambda still: (still.frame, still.track))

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
