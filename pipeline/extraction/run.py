"""One `extract` command, from a data set's listing to an updated store."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pipeline.console import say
from pipeline.errors import DfpipeError, Setback
from pipeline.extraction import plan, refresh, space
from pipeline.extraction.masks import JOB, MaskPass, MaskSummary, already_masked
from pipeline.extraction.runners import open_runner
from pipeline.extraction.work import Done, Work
from pipeline.faces.model_file import find_model
from pipeline.progress import progress
from pipeline.records import Listing, Video
from pipeline.settings import Device, Settings, Split
from pipeline.spectrum_device import count_gpus
from pipeline.store import index, listings, pixels, root, spares
from pipeline.store.reader import open_store
from pipeline.store.staging import Staging, open_staging

_SAVE_SECONDS = 10


@dataclass(frozen=True)
class Extraction:
    store: Path
    dataset: str
    num_wanted: int  # videos, once for each perturbation
    num_missing: int  # of those, when the command began
    estimate: space.Estimate  # for the missing ones
    videos: list[Video]  # the wanted ones as they now stand; none in a dry run
    masks: MaskSummary | None = None  # where they were asked for, or some fakes had them already


def extract(
    listing: Listing,
    store: Path,
    *,
    splits: Sequence[Split],
    compressions: Sequence[str],
    perturbations: Sequence[str],
    max_clips: int | None,
    choices: dict[str, Any],
    workers: int | None,
    scheduler: str | None,
    device: Device,
    dry_run: bool,
    only: Collection[str] | None = None,
    masks: bool = False,
) -> Extraction:
    """`choices` are the Settings that the user named; an existing store supplies the rest.

    `only` narrows the work to the videos at those paths.
    """
    settings = _settings(store, choices)
    if perturbations and not splits and any(entry.split for entry in listing.entries):
        splits = ["test"]
    entries = [e for e in plan.select(listing, splits, compressions) if only is None or e.path in only]
    variants: list[str | None] = [*perturbations] or [None]
    for file in [] if dry_run else spares.repair(store):
        say(f"{file} was damaged, and has been restored from its spare copy.")
    rows = index.read(store, skip_damaged=True)
    stored = refresh.stored_listing(store, listing, rows)
    jobs = plan.missing_jobs(store, rows, listing, entries, perturbations=variants, max_clips=max_clips)
    face_model = find_model() if jobs and settings.faces == "insightface" and not dry_run else None
    if not scheduler and device == "cuda":
        count_gpus(device)
    for note in listing.notes:
        say(note)
    estimate = space.estimate(store, listing.root, jobs)
    result = Extraction(store, listing.name, len(entries) * len(variants), len(jobs), estimate, [])
    if dry_run:
        if masks:
            say("Fakes that lack masks would then be compared with their originals: about 10 kB a clip.")
        return result
    estimate.require_room(store)

    masked = set() if masks else already_masked(store, rows, listing.name, entries)

    with open_staging(store) as stage:
        if root.is_vacant(store):
            root.create(stage, settings)
        if (current := refresh.refreshed(listing, stored, rows)) != stored:
            listings.write(stage, current)
        if jobs:
            say(f"Extracting {len(jobs)} videos of {listing.name} with {settings}: {estimate}.")
            work = Work(listing.root, stage, settings, device, face_model)
            sample = next((e.path for e in entries if (listing.root / e.path).exists()), ".")
            with open_runner(work, sample, workers=workers, scheduler=scheduler, num_jobs=len(jobs)) as run:
                _record(stage, listing.name, len(jobs), run("pipeline.extraction.job:extract_video", jobs))
        rows = index.compact(stage)
        if jobs:
            _remove_outdated(stage, jobs, rows)
            if (final := refresh.refreshed(listing, stored, rows)) != current:
                listings.write(stage, final)
    paths = {entry.path for entry in entries}
    videos = open_store(store).videos(listing.name)
    videos = [video for video in videos if video.path in paths and video.perturbation in variants]
    if not (masks or masked):
        return replace(result, videos=videos)

    with open_staging(store) as stage:
        second = MaskPass(stage, listing, rows, [video for video in videos if masks or video.path in masked])
        if pairs := second.jobs:
            work = Work(listing.root, stage, settings, "cpu", None)
            with open_runner(
                work, pairs[0].path, workers=workers, scheduler=scheduler, num_jobs=len(pairs)
            ) as run:
                second.record(run(JOB, pairs))
    return replace(result, videos=videos, masks=second.summary())


def _settings(store: Path, choices: dict[str, Any]) -> Settings:
    if root.is_vacant(store):
        return Settings(**choices)
    settings = Settings(**asdict(root.read_settings(store)) | choices)
    root.require_settings(store, settings)
    return settings


def _record(
    stage: Staging, dataset: str, total: int, results: Iterator[tuple[plan.Job, Done | Setback]]
) -> None:
    unsaved: dict[index.Key, index.Row] = {}
    saved_at, num_frames = time.monotonic(), 0
    try:
        with progress(dataset, total, "videos") as meter:
            for job, result in results:
                if isinstance(result, Done):
                    row, num_frames = result.row, num_frames + result.num_frames
                elif job.previous and job.previous.num_clips and not job.is_changed:
                    row = job.previous
                    say(f"{job.path} keeps the clips that it had, since {result}.")
                else:
                    row = index.Row(0, 0, 0, "failed", str(result), 0, 0, "")
                revision = job.previous.revision + 1 if job.previous else 0
                unsaved[dataset, job.path, job.perturbation or ""] = row._replace(revision=revision)
                meter.advance(detail=f"{num_frames / meter.elapsed_seconds:.0f} frames/s")
                if time.monotonic() - saved_at > _SAVE_SECONDS:
                    index.append(stage, unsaved)
                    unsaved, saved_at = {}, time.monotonic()
    except BaseException:
        with suppress(DfpipeError):  # on a full disk, the next run finds these videos by their hashes
            index.append(stage, unsaved)
        raise
    index.append(stage, unsaved)


def _remove_outdated(stage: Staging, jobs: list[plan.Job], rows: dict[index.Key, index.Row]) -> None:
    """Drops the clips of what changed files used to hold."""
    in_use = {pixels.pixel_key(row.sha256, perturbation) for (_, _, perturbation), row in rows.items()}
    unsure = {path for (_, path, _), row in rows.items() if not row.sha256}
    for job in jobs:
        if job.previous and job.previous.sha256 and job.path not in unsure:
            key = pixels.pixel_key(job.previous.sha256, job.perturbation)
            for folder in [] if key in in_use else pixels.versions(stage.store, key):
                stage.remove(folder)
