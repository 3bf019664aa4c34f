"""One video into the store, on a worker. Only its row of the index goes back."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from dfpipe.errors import DamagedStoreError, TransientError, reading_source
from dfpipe.files import require_regular
from dfpipe.pipeline.clips import ClipStream
from dfpipe.pipeline.extraction.context import JobContext, JobResult
from dfpipe.pipeline.extraction.old_videos import add_stills
from dfpipe.pipeline.extraction.plan import Job
from dfpipe.pipeline.store import claims, index, root
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.store.arrays import STILLS
from dfpipe.pipeline.workers import heartbeat
from dfpipe.records import EXTRACTOR, Outcome


def extract_video(work: JobContext, job: Job) -> Iterator[JobResult]:
    root.require_settings(work.stage.store, work.settings)  # two commands may have made the store at once
    file, previous = work.root / job.path, job.previous
    stamp = _stamp(file)
    unchanged = previous and (previous.size, previous.mtime_ns) == stamp
    sha256 = (previous.sha256 if previous and unchanged else "") or _sha256(file)
    stream = ClipStream(
        file,
        work.settings,
        max_clips=job.max_clips,
        perturbation=job.perturbation,
        seed=int(sha256[:8], 16),
        device=work.device,
        face_model=work.face_model,
    )

    def check_source() -> None:
        if _stamp(file) != stamp:
            raise TransientError("the file changed while it was read")

    def finish() -> Outcome:
        check_source()
        return stream.outcome

    num_frames = 0
    extractor, key, outcome = _find_stored(work, job, sha256)
    if outcome is None:
        outcome = stored_videos.write(work.stage, key, stream.items(), finish)
        num_frames = outcome.num_frames
    elif extractor == 1 and outcome.status != "failed":
        folder = stored_videos.folder_name(key, outcome.max_clips)
        if not (work.stage.store / folder / STILLS.name).is_dir():
            video = stored_videos.StoredVideo(work.stage.store, folder, job.path)
            stream = replace(stream, max_clips=0, clip_arrays=False)
            try:
                outcome = add_stills(work.stage, video, stream, check_source)
            except DamagedStoreError:
                raise TransientError(stored_videos.DAMAGED_CLIPS) from None
            num_frames = outcome.num_frames
    for shorter in stored_videos.versions(work.stage.store, key)[1:]:
        work.stage.remove(shorter)
    yield JobResult(index.row_of(outcome, stamp, sha256, extractor), num_frames)


def _find_stored(work: JobContext, job: Job, sha256: str) -> tuple[int, str, Outcome | None]:
    """The extractor and key of the pixels that serve, and their outcome if they have been made."""
    own = job.previous.extractor if job.previous and job.previous.sha256 == sha256 else None
    distrust = bool(job.previous and job.previous.reason == index.DAMAGED)
    extractors = [EXTRACTOR] if job.redo else [own, EXTRACTOR] if own else range(EXTRACTOR, 0, -1)
    for extractor in dict.fromkeys(extractors):
        key = stored_videos.pixel_key(sha256, job.perturbation, extractor)
        claims.claim(work.stage, key)
        outcome = _stored_outcome(work, key, distrust=distrust, is_old=extractor == 1)
        # More clips from today's extractor would not start with the old ones.
        if outcome and (
            extractor == own != EXTRACTOR or stored_videos.covers(outcome.max_clips, job.max_clips)
        ):
            return extractor, key, outcome
    return EXTRACTOR, stored_videos.pixel_key(sha256, job.perturbation), None


def _stored_outcome(work: JobContext, key: str, *, distrust: bool, is_old: bool) -> Outcome | None:
    for folder in stored_videos.versions(work.stage.store, key):
        # Damage to the stills of an old video must not cost its clips, which cannot be made again.
        for part in [folder / STILLS.name] * is_old + [folder]:
            try:
                if distrust:
                    stored_videos.check(folder)
                return stored_videos.read_outcome(folder)
            except (DamagedStoreError, FileNotFoundError):
                work.stage.remove(part)
    return None


def _stamp(file: Path) -> tuple[int, int]:
    with reading_source():
        require_regular(file)
        status = file.stat()
    return status.st_size, status.st_mtime_ns


def _sha256(file: Path) -> str:
    digest = hashlib.sha256()
    with reading_source(), file.open("rb") as source:
        while block := source.read(1 << 20):
            digest.update(block)
            heartbeat()
    return digest.hexdigest()
