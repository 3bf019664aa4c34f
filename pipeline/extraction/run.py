"""One `extract` command, from a data set's listing to an updated store."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from dfpipe.errors import DfpipeError, TransientError
from dfpipe.options import ExtractOptions
from dfpipe.pipeline.extraction import plan
from dfpipe.pipeline.extraction.context import JobContext, JobResult
from dfpipe.pipeline.extraction.executors import open_executor
from dfpipe.pipeline.extraction.refresh import Catalogue
from dfpipe.pipeline.faces.model_file import find_model
from dfpipe.pipeline.masks.extract import JOB, MaskPlan, MaskSummary, already_masked
from dfpipe.pipeline.spectrum.device import count_gpus
from dfpipe.pipeline.store import index, root
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.store.reader import open_store
from dfpipe.pipeline.store.staging import Staging
from dfpipe.pipeline.store.verify import restore_from_spares
from dfpipe.pipeline.video.perturbations import parse_perturbations
from dfpipe.records import Device, Entry, Listing, Settings, Video
from dfpipe.terminal import abbreviate, progress, say

_SAVE_SECONDS = 10
_LEARNING = ("train", "val")


@dataclass(frozen=True)
class Extraction:
    store: Path
    dataset: str
    num_wanted: int  # videos, once for each perturbation
    num_missing: int  # of those, when the command began
    estimate: plan.Estimate  # for the missing ones
    videos: list[Video]  # the wanted ones as they now stand; none in a dry run
    masks: MaskSummary | None = None  # where they were asked for, or some fakes had them already


def extract(options: ExtractOptions) -> Extraction:
    store, dry_run, masks = Path(options.out).absolute(), options.dry_run, options.masks
    device, splits = options.device, options.split
    settings, perturbations = _settings(store, options), parse_perturbations(options.perturb)
    for file in [] if dry_run else restore_from_spares(store):
        say(f"{file} was damaged, and has been restored from its spare copy.")
    catalogue = Catalogue(store)
    listing = catalogue.list(options.dataset, options.root)
    if perturbations and not splits and any(entry.split for entry in listing.entries):
        splits = ["test"]
    entries = plan.select(listing, splits, options.compression)
    variants: list[str | None] = [*perturbations] or [None]
    jobs = plan.missing_jobs(store, catalogue.rows, listing, product(entries, variants), options.max_clips)
    face_model = find_model() if jobs and settings.faces == "insightface" and not dry_run else None
    if not options.scheduler and device == "cuda":
        count_gpus(device)
    for note in listing.notes:
        say(note)
    estimate = plan.estimate(store, listing.root, jobs)
    result = Extraction(store, listing.name, len(entries) * len(variants), len(jobs), estimate, [])
    if dry_run:
        if masks:
            say("Fakes that lack masks would then be compared with their originals: about 10 kB a clip.")
        return result
    estimate.require_room(store)

    masked = set() if masks else already_masked(store, catalogue.rows, listing.name, entries)

    with root.open_for_writing(store) as stage:
        if root.is_vacant(store):
            root.create(stage, settings)
        catalogue.save(listing)
        if jobs:
            say(f"Extracting {len(jobs)} videos of {listing.name} with {settings}: {estimate}.")
        work = JobContext(listing.root, stage, settings, device, face_model)
        rows = _extract_videos(work, listing.name, jobs, options)
    paths = {entry.path for entry in entries}
    videos = open_store(store).videos(listing.name)
    videos = [video for video in videos if video.path in paths and video.perturbation in variants]
    if not (masks or masked):
        return replace(result, videos=videos)

    masked_videos = [video for video in videos if masks or video.path in masked]
    with root.open_for_writing(store) as stage:
        second = MaskPlan(stage, listing, rows, masked_videos)
        second.record(
            _execute(JobContext(listing.root, stage, settings, "cpu", None), JOB, second.jobs, options)
        )
    return replace(result, videos=videos, masks=second.summary())


def bring_up_to_date(
    catalogue: Catalogue,
    listing: Listing,
    entries: Sequence[Entry],
    *,
    required: Sequence[Entry],
    max_clips: int | None,
    device: Device,
) -> None:
    """Saves the listing, extracts again those `entries` whose files have changed, and adds the `required`."""
    catalogue.save(listing)
    by_path = {entry.path: entry for entry in entries}
    changed = catalogue.changed_files(listing, entries)
    lacking = [entry for entry in required if (listing.name, entry.path, "") not in catalogue.rows]
    if paths := list(dict.fromkeys(path for _, path, _ in changed)):
        say(
            f"{len(paths)} videos of {listing.name} have changed or had failed: extracting "
            f"{abbreviate(paths)} "
            "again."
        )
    if lacking:
        say(f"The store lacks {len(lacking)} videos of {listing.name}: extracting them from {listing.root}.")
    wanted = [(by_path[path], perturbation or None) for _, path, perturbation in changed]
    wanted += [(entry, None) for entry in lacking]
    if not wanted:
        return
    store, settings = catalogue.store, root.read_settings(catalogue.store)
    jobs = plan.missing_jobs(store, catalogue.rows, listing, wanted, max_clips)
    jobs = [replace(job, is_changed=True) for job in jobs]
    face_model = find_model() if settings.faces == "insightface" else None
    plan.estimate(store, listing.root, jobs).require_room(store)
    with root.open_for_writing(store) as stage:
        work = JobContext(listing.root, stage, settings, device, face_model)
        catalogue.rows = _extract_videos(work, listing.name, jobs, ExtractOptions(listing.source))


def update_for_training(store: Path, device: Device) -> Catalogue:
    """Makes the store say what the files do. Rows that have joined a user's own training data are
    extracted.
    """
    catalogue = Catalogue(store)
    for listing in catalogue.current():
        before = {entry.path for entry in catalogue.stored[listing.name].entries if entry.split in _LEARNING}
        entries = [entry for entry in listing.entries if entry.split in _LEARNING]
        in_use = any((listing.name, path, "") in catalogue.rows for path in before)
        joined = [
            it for it in entries if it.path not in before and in_use and Path(listing.source).is_absolute()
        ]
        bring_up_to_date(catalogue, listing, entries, required=joined, max_clips=None, device=device)
    return catalogue


def _execute(
    work: JobContext, function: str, jobs: Sequence[Any], options: ExtractOptions
) -> Generator[tuple[Any, Any]]:
    if jobs:
        sample = next((job.path for job in jobs if (work.root / job.path).exists()), ".")
        with open_executor(
            work, sample, workers=options.workers, scheduler=options.scheduler, num_jobs=len(jobs)
        ) as run:
            yield from run(function, jobs)


def _extract_videos(
    work: JobContext, dataset: str, jobs: list[plan.Job], options: ExtractOptions
) -> dict[index.Key, index.IndexRow]:
    """Returns the whole index as it then stands."""
    with closing(_execute(work, "dfpipe.pipeline.extraction.job:extract_video", jobs, options)) as results:
        _record(work.stage, dataset, len(jobs), results)
    return _remove_outdated(work.stage, dataset, jobs, index.compact(work.stage))


def _settings(store: Path, options: ExtractOptions) -> Settings:
    """Those that the user named. An existing store supplies the rest."""
    choices = {name: value for name in asdict(Settings()) if (value := getattr(options, name))}
    if root.is_vacant(store):
        return Settings(**choices)
    settings = Settings(**asdict(root.read_settings(store)) | choices)
    root.require_settings(store, settings)
    return settings


def _record(
    stage: Staging, dataset: str, total: int, results: Iterator[tuple[plan.Job, JobResult | TransientError]]
) -> None:
    unsaved: dict[index.Key, index.IndexRow] = {}
    saved_at, num_frames = time.monotonic(), 0
    try:
        with progress(dataset, total, "videos") as meter:
            for job, result in results:
                if isinstance(result, JobResult):
                    row, num_frames = result.row, num_frames + result.num_frames
                elif job.previous and job.previous.num_clips and not job.is_changed:
                    row = job.previous
                    say(f"{job.path} keeps the clips that it had, since {result}.")
                else:
                    row = index.failure(str(result))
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


def _remove_outdated(
    stage: Staging, dataset: str, jobs: list[plan.Job], rows: dict[index.Key, index.IndexRow]
) -> dict[index.Key, index.IndexRow]:
    """Drops the clips of what changed files used to hold, under every perturbation. Returns the rows left."""
    fresh = {job.path: rows[dataset, job.path, job.perturbation or ""].sha256 for job in jobs}
    stale = {
        key: row
        for key, row in rows.items()
        if key[0] == dataset and row.sha256 and fresh.get(key[1]) not in (None, "", row.sha256)
    }
    if stale:
        reason = "the file has changed since it was extracted"
        index.append(stage, {key: index.failure(reason, row.revision + 1) for key, row in stale.items()})
        rows = index.compact(stage)
    former = [(job.path, job.perturbation, job.previous) for job in jobs]
    former += [(path, perturbation, row) for (_, path, perturbation), row in stale.items()]
    in_use = {row.pixel_key(perturbation) for (_, _, perturbation), row in rows.items()}
    for path, perturbation, row in former:
        if row and row.sha256 and fresh[path] and (key := row.pixel_key(perturbation)) not in in_use:
            for folder in stored_videos.versions(stage.store, key):
                stage.remove(folder)
    return rows
