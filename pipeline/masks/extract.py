"""`extract --masks`: a second pass, which adds masks to the fakes whose clips are in the store."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dfpipe.errors import DamagedStoreError, TransientError, VideoError
from dfpipe.pipeline.extraction.context import JobContext
from dfpipe.pipeline.store import documents, index
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.store.arrays import MASK, ArrayWriter
from dfpipe.pipeline.store.staging import Staging
from dfpipe.pipeline.video.perturbations import is_reencoded
from dfpipe.records import Entry, Listing, Video
from dfpipe.terminal import progress

JOB = "dfpipe.pipeline.masks.extract:add_masks"
NOT_NAMED = "the data set names no original"
NOT_FOUND = "the original is not on disk"


@dataclass(frozen=True, slots=True)
class MaskJob:
    path: str  # within the data set
    clips: stored_videos.StoredVideo
    original: dict[str, Any]  # its "path", and what tells whether it has changed since
    perturbed: bool
    bounces: bool


def add_masks(work: JobContext, job: MaskJob) -> Iterator[list[str | None]]:
    from dfpipe.pipeline.masks.compare import make_masks  # a run with nothing to do loads no decoder

    try:
        # Another data set may have made the folder longer than this one's row says.
        folder, outcome = job.clips.read(lambda folder: (folder, stored_videos.read_outcome(folder)))
        work.stage.remove(folder / MASK.name)  # first, so that no failure leaves those of another original
        masks = make_masks(
            job.clips.clips(outcome.num_clips),
            work.root / job.path,
            work.root / job.original["path"],
            perturbed=job.perturbed,
            bounces=job.bounces,
        )
    except DamagedStoreError:
        raise TransientError(stored_videos.DAMAGED_CLIPS) from None
    except VideoError:
        raise TransientError("the file changed after its clips were extracted") from None
    gaps = [mask if isinstance(mask, str) else None for mask in masks]
    with work.stage.draft() as draft:
        _write(draft, masks, {"original": job.original, "gaps": gaps})
        stored_videos.add_array(draft / MASK.name, folder)
    yield gaps


def _write(draft: Path, masks: list[np.ndarray | str], attributes: dict[str, Any]) -> None:
    """A clip with no mask is NaN. With none at all the array is empty, and only saves trying again."""
    writer = ArrayWriter(MASK, draft)
    for mask in [] if all(attributes["gaps"]) else masks:
        writer.append(np.full(MASK.shape, np.nan, MASK.dtype) if isinstance(mask, str) else mask)
    writer.close(**attributes)


@dataclass
class MaskSummary:
    """The fakes that have clips, by their ids."""

    complete: list[str] = field(default_factory=list)
    partial: dict[str, list[str]] = field(default_factory=dict)  # by why some of their clips have no mask
    without: dict[str, list[str]] = field(default_factory=dict)  # by reason
    num_compared: int = 0  # with their originals, by this command


def already_masked(
    store: Path, rows: Mapping[index.Key, index.IndexRow], name: str, entries: list[Entry]
) -> set[str]:
    """The paths of the fakes that have been given masks, which every later `extract` keeps up to date."""
    fakes = {entry.path for entry in entries if entry.label == "fake"}
    folders = (
        (path, stored_videos.folder_name(row.pixel_key(perturbation), row.max_clips))
        for (dataset, path, perturbation), row in rows.items()
        if dataset == name and path in fakes
    )
    # No Path for each of 100,000 folders.
    return {path for path, folder in folders if os.path.isdir(f"{store}/{folder}/{MASK.name}")}  # noqa: PTH112


class MaskPlan:
    """Construct it, run its `jobs` into `record`, then take its `summary`."""

    def __init__(
        self,
        stage: Staging,
        listing: Listing,
        rows: Mapping[index.Key, index.IndexRow],
        videos: Sequence[Video],
    ) -> None:
        self._stage, self._listing, self._rows = stage, listing, rows
        self._copies: dict[str, list[Video]] = defaultdict(list)  # one folder holds all copies of a file
        for video in videos:  # a re-encoded frame has another size than its original's, and gets no mask
            if (
                video.label == "fake"
                and video.num_clips
                and video.folder
                and not is_reencoded(video.perturbation)
            ):
                self._copies[video.folder].append(video)
        self._gaps: dict[str, Sequence[str | None]] = {}  # why each clip has no mask; None where it has one
        self.jobs = [job for folder in self._copies if (job := self._plan(folder))]

    def record(self, results: Iterator[tuple[MaskJob, list[str | None] | TransientError]]) -> None:
        with progress(f"Masks of {self._listing.name}", len(self.jobs), "videos") as meter:
            for job, result in results:
                self._gaps[job.clips.folder] = [str(result)] if isinstance(result, TransientError) else result
                meter.advance()

    def summary(self) -> MaskSummary:
        summary = MaskSummary(num_compared=len(self.jobs))
        for folder, videos in self._copies.items():
            ids, reasons = [video.id for video in videos], [gap for gap in self._gaps[folder] if gap]
            if reasons:
                kind = summary.partial if None in self._gaps[folder] else summary.without
                kind.setdefault(max(reasons, key=reasons.count), []).extend(ids)
            else:
                summary.complete += ids
        return summary

    def _plan(self, folder: str) -> MaskJob | None:
        videos = self._copies[folder]
        clips = stored_videos.StoredVideo(self._stage.store, folder, videos[0].id)
        array, stored = clips.read(_find_masks)
        for video in videos:
            if source := self._source(video):
                if stored and _same_file(stored["original"], source):
                    break
                bounces = "face2face" in (video.method or "").lower()
                return MaskJob(video.path, clips, source, bool(video.perturbation), bounces)
        else:
            # An original that was deleted to save space leaves its masks. One that was disowned does not.
            made = stored["original"] if stored else {}
            if any(made.get("of") == video.id and made["path"] != video.original for video in videos):
                self._stage.remove(array)
                stored = None
        absent = NOT_FOUND if any(video.original for video in videos) else NOT_NAMED
        self._gaps[folder] = stored["gaps"] if stored else [absent]
        return None

    def _source(self, video: Video) -> dict[str, Any] | None:
        """What identifies the original, without reading it: its hash is known only where it is extracted."""
        if not video.original:
            return None
        try:
            status = os.stat(f"{self._listing.root}/{video.original}")  # noqa: PTH116 (as above)
        except OSError:
            return None
        stamp, row = [status.st_size, status.st_mtime_ns], self._rows.get((video.dataset, video.original, ""))
        sha256 = row.sha256 if row and [row.size, row.mtime_ns] == stamp else ""
        return {"of": video.id, "path": video.original, "stamp": stamp, "sha256": sha256}


def _find_masks(folder: Path) -> tuple[Path, dict[str, Any] | None]:
    """Where a video's masks belong, and their attributes if they are there and sound."""
    try:
        return folder / MASK.name, documents.read_attributes(folder / MASK.name)
    except (FileNotFoundError, DamagedStoreError):
        folder.stat()  # StoredVideo follows a folder that is gone
        return folder / MASK.name, None


def _same_file(old: dict[str, Any], new: dict[str, Any]) -> bool:
    if old["sha256"] and new["sha256"]:
        return bool(old["sha256"] == new["sha256"])
    return (old["path"], old["stamp"]) == (new["path"], new["stamp"])
