"""One video into the store, on a worker. Only its row of the index goes back."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from dfpipe.errors import DamagedStoreError, TransientError, reading_source
from dfpipe.files import require_regular
from dfpipe.pipeline.clips import ClipStream
from dfpipe.pipeline.extraction.context import JobContext, JobResult
from dfpipe.pipeline.extraction.plan import Job
from dfpipe.pipeline.store import index, root
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.workers import heartbeat
from dfpipe.records import Outcome


def extract_video(work: JobContext, job: Job) -> Iterator[JobResult]:
    root.require_settings(work.stage.store, work.settings)  # two commands may have made the store at once
    file, previous = work.root / job.path, job.previous
    stamp = _stamp(file)
    unchanged = previous and (previous.size, previous.mtime_ns) == stamp
    sha256 = (previous.sha256 if previous and unchanged else "") or _sha256(file)
    key = stored_videos.pixel_key(sha256, job.perturbation)

    outcome = _stored_outcome(work, key, distrust=bool(previous and previous.reason == index.DAMAGED))
    num_frames = 0
    if outcome is None or not stored_videos.covers(outcome.max_clips, job.max_clips):
        stream = ClipStream(
            file,
            work.settings,
            max_clips=job.max_clips,
            perturbation=job.perturbation,
            seed=int(sha256[:8], 16),
            device=work.device,
            face_model=work.face_model,
        )

        def finish() -> Outcome:
            if _stamp(file) != stamp:
                raise TransientError("the file changed while it was read")
            return stream.outcome

        outcome = stored_videos.write(work.stage, key, stream.items(), finish)
        num_frames = outcome.num_frames
    for shorter in stored_videos.versions(work.stage.store, key)[1:]:
        work.stage.remove(shorter)
    yield JobResult(index.row_of(outcome, stamp, sha256), num_frames)


def _stored_outcome(work: JobContext, key: str, *, distrust: bool) -> Outcome | None:
    for folder in stored_videos.versions(work.stage.store, key):
        try:
            if distrust:
                stored_videos.check(folder)
            return stored_videos.read_outcome(folder)
        except (DamagedStoreError, FileNotFoundError):
            work.stage.remove(folder)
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
