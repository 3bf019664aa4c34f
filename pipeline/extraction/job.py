"""One video into the store, on a worker. Only its row goes back."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from pipeline import heartbeat
from pipeline.clips import ClipStream
from pipeline.errors import DamagedStoreError, Setback, reading_source
from pipeline.extraction.plan import Job
from pipeline.extraction.work import Done, Work
from pipeline.files import require_regular
from pipeline.records import Outcome
from pipeline.store import index, pixels, root


def extract_video(work: Work, job: Job) -> Iterator[Done]:
    root.require_settings(work.stage.store, work.settings)  # two commands may have made the store at once
    file, previous = work.root / job.path, job.previous
    stamp = _stamp(file)
    unchanged = previous and (previous.size, previous.mtime_ns) == stamp
    sha256 = (previous.sha256 if previous and unchanged else "") or _sha256(file)
    key = pixels.pixel_key(sha256, job.perturbation)

    outcome = _stored_outcome(work, key, distrust=bool(previous and previous.reason == index.DAMAGED))
    num_frames = 0
    if outcome is None or not pixels.covers(outcome.max_clips, job.max_clips):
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
                raise Setback("the file changed while it was read")
            return stream.outcome

        outcome = pixels.write(work.stage, key, stream, finish)
        num_frames = outcome.num_frames
    for shorter in pixels.versions(work.stage.store, key)[1:]:
        work.stage.remove(shorter)
    row = index.Row(
        0, outcome.num_clips, outcome.max_clips, outcome.status, outcome.reason or "", *stamp, sha256
    )
    yield Done(row, num_frames)


def _stored_outcome(work: Work, key: str, *, distrust: bool) -> Outcome | None:
    for folder in pixels.versions(work.stage.store, key):
        try:
            if distrust:
                pixels.check(folder)
            return pixels.read_outcome(folder)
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
            heartbeat.beat()
    return digest.hexdigest()
