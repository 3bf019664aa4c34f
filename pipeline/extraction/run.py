"""One `extract` command, from a data set's listing to an updated store."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from dfpipe.devices import choose_device
from dfpipe.errors import DfpipeError, TransientError
from dfpipe.options import ExtractOptions
from dfpipe.pipeline.extraction import plan
from dfpipe.pipeline.extraction.context import JobContext, JobResult
from dfpipe.pipeline.extraction.executors import open_executor
from dfpipe.pipeline.extraction.refresh import Catalogue
from dfpipe.pipeline.faces.model_file import find_model
from dfpipe.pipeline.masks.extract import JOB, MaskPlan, MaskSummary, already_masked
from dfpipe.pipeline.store import claims, index, listings, root
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.store.reader import open_store
from dfpipe.pipeline.store.staging import Staging
from dfpipe.pipeline.store.verify import restore_from_spares
from dfpipe.pipeline.video.perturbations import parse_perturbations
from dfpipe.pipeline.workers import WorkerPool
from dfpipe.records import EXTRACTOR, Device, Entry, Listing, Settings, Video
from dfpipe.terminal import abbreviate, progress, say

_JOB = "dfpipe.pipeline.extraction.job:extract_video"
_SAVE_SECONDS = 10
_LEARNING = ("train", "val")
_ADDING_STILLS = "Adding stills to {} older videos of {}, whose clips stay as they are."


@dataclass(frozen=True)
class Extraction:
    store: Path
    dataset: str
    num_wanted: int  # videos, once for each perturbation
    num_missing: int  # of those, when the command began
    estimate: plan.Estimate  # for the missing ones
    videos: list[Video]  # the wanted ones as they now stand; none in a dry run
    masks: MaskSummary | None = None  # where they were asked for, or some fakes had them already
    num_lacking_stills: int = 0  # of the missing ones, old videos whose clips are there


def extract(options: ExtractOptions, pool: WorkerPool) -> Extraction:
    store, dry_run, masks = Path(options.out).absolute(), options.dry_run, options.masks
    splits = options.split
    settings, perturbations = _settings(store, options), parse_perturbations(options.perturb)
    for file in [] if dry_run else restore_from_spares(store):
        say(f"{file} was damaged, and has been restored from its spare copy.")
    catalogue = Catalogue(store)
    listing = catalogue.list(options.dataset, options.root)
    if perturbations and not splits and any(entry.split for entry in listing.entries):
        splits = ["test"]
    entries = plan.select(listing, splits, options.compression)
    variants: list[str | None] = [*perturbations] or [None]
    jobs = plan.missing_jobs(
        store, catalogue.rows, listing, product(entries, variants), options.max_clips, redo=options.redo
    )
    face_model = find_model() if jobs and settings.faces == "insightface" and not dry_run else None
    device = _settle_device(options.device, options.scheduler, has_work=bool(jobs) and not dry_run)
    for note in listing.notes:
        say(note)
    if not options.redo:
        _tell_of_short_videos(catalogue, listing, product(entries, variants), options.max_clips)
    estimate, num_old = plan.estimate(store, listing.root, jobs, pool), sum(job.adds_stills for job in jobs)
    result = Extraction(
        store, listing.name, len(entries) * len(variants), len(jobs), estimate, [], None, num_old
    )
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
        if len(jobs) > num_old:
            say(f"Extracting {len(jobs) - num_old} videos of {listing.name} with {settings}: {estimate}.")
        if num_old:
            say(_ADDING_STILLS.format(num_old, listing.name))
        work = JobContext(listing.root, stage, settings, device, face_model)
        rows = _extract_videos(work, listing, jobs, options, pool)
        if options.redo:
            _remove_replaced(stage, listing.name, rows)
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
    stills: bool,
) -> None:
    """Saves the listing, extracts again those `entries` whose files have changed, and adds the `required`.

    With `stills`, old videos among `entries` get theirs, where their files are at hand.
    """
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
    if wanted:
        jobs = plan.missing_jobs(catalogue.store, catalogue.rows, listing, wanted, max_clips)
        _run_jobs(catalogue, listing, [replace(job, is_changed=True) for job in jobs], device)
    if stills:
        _add_stills(catalogue, listing, by_path)


def _add_stills(catalogue: Catalogue, listing: Listing, by_path: dict[str, Entry]) -> None:
    wanted = [
        (by_path[path], perturbation or None)
        for (dataset, path, perturbation), row in catalogue.rows.items()
        if dataset == listing.name and path in by_path and row.lacks_stills
    ]
    jobs = plan.missing_jobs(catalogue.store, catalogue.rows, listing, wanted, None) if wanted else []
    if jobs := [job for job in jobs if job.adds_stills]:
        say(_ADDING_STILLS.format(len(jobs), listing.name))
        try:
            _run_jobs(catalogue, listing, jobs, "cpu")
        except DfpipeError as error:  # a store that is read-only or full still serves with its clips
            say(f"They go without stills for now. {error}")


def _run_jobs(catalogue: Catalogue, listing: Listing, jobs: list[plan.Job], device: Device) -> None:
    store, settings = catalogue.store, root.read_settings(catalogue.store)
    face_model = find_model() if settings.faces == "insightface" else None
    with WorkerPool() as pool:
        plan.estimate(store, listing.root, jobs, pool).require_room(store)
        with root.open_for_writing(store) as stage:
            work = JobContext(listing.root, stage, settings, _settle_device(device), face_model)
            catalogue.rows = _extract_videos(work, listing, jobs, ExtractOptions(listing.source), pool)


def _tell_of_short_videos(
    catalogue: Catalogue, listing: Listing, wanted: Iterable[tuple[Entry, str | None]], max_clips: int | None
) -> None:
    short = [
        entry.path
        for entry, perturbation in wanted
        if (row := catalogue.rows.get((listing.name, entry.path, perturbation or "")))
        and row.extractor < EXTRACTOR
        and not stored_videos.covers(row.max_clips, plan.clip_limit(listing, entry, max_clips))
    ]
    if short:
        say(
            f"{len(short)} videos ({abbreviate(short)}) keep the fewer clips that an older extractor made: "
            "add --redo to replace them with as many as are asked for."
        )


def update_for_training(store: Path, device: Device, *, stills: bool) -> Catalogue:
    """Brings the store in line with the files, and extracts new rows of a user's own training data."""
    catalogue = Catalogue(store)
    for listing in catalogue.current():
        before = {entry.path for entry in catalogue.stored[listing.name].entries if entry.split in _LEARNING}
        entries = [entry for entry in listing.entries if entry.split in _LEARNING]
        in_use = any((listing.name, path, "") in catalogue.rows for path in before)
        joined = [
            it for it in entries if it.path not in before and in_use and Path(listing.source).is_absolute()
        ]
        bring_up_to_date(
            catalogue, listing, entries, required=joined, max_clips=None, device=device, stills=stills
        )
    return catalogue


def _settle_device(device: Device, scheduler: str | None = None, *, has_work: bool = True) -> Device:
    """Where all of a command's spectra are computed, so that their bytes do not depend on the worker.

    A cluster's hosts may differ from this one and from each other, so there only "cuda" takes a GPU.
    """
    if scheduler or (device == "auto" and not has_work):
        return "cuda" if device == "cuda" else "cpu"
    return "cpu" if choose_device(device) == "cpu" else "cuda"


def _execute(
    work: JobContext,
    function: str,
    jobs: Sequence[Any],
    options: ExtractOptions,
    pool: WorkerPool | None = None,
) -> Generator[tuple[Any, Any]]:
    if jobs:
        sample = next((job.path for job in jobs if (work.root / job.path).exists()), ".")
        with open_executor(
            work, sample, workers=options.workers, scheduler=options.scheduler, num_jobs=len(jobs), pool=pool
        ) as run:
            yield from run(function, jobs)


def _extract_videos(
    work: JobContext, listing: Listing, jobs: list[plan.Job], options: ExtractOptions, pool: WorkerPool
) -> dict[index.Key, index.IndexRow]:
    """Returns the whole index as it then stands."""
    for perturbation in {job.perturbation for job in jobs}:
        claims.claim(work.stage, claims.part_name(listing.name, perturbation))
    if not listings.exists(work.stage.store, listing.name):  # it was removed while this command planned
        listings.write(work.stage, listing)
    with closing(_execute(work, _JOB, jobs, options, pool)) as results:
        _record(work.stage, listing.name, len(jobs), results)
    return _remove_outdated(work.stage, listing.name, jobs, index.compact(work.stage))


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
    removed = index.read_removed(stage.store) if total else {}
    saved_at, num_frames = time.monotonic(), 0
    try:
        with progress(dataset, total, "videos") as meter:
            for job, result in results:
                if isinstance(result, JobResult):
                    row, num_frames = result.row, num_frames + result.num_frames
                elif job.previous and (job.previous.num_clips or job.adds_stills) and not job.is_changed:
                    row = job.previous
                    say(f"{job.path} keeps the clips that it had, since {result}.")
                else:
                    row = index.failure(str(result))
                key = dataset, job.path, job.perturbation or ""
                last = removed.get(key) or job.previous
                unsaved[key] = row._replace(revision=last.revision + 1 if last else 0)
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
    _remove_unused(
        stage, {row.pixel_key(it) for path, it, row in former if row and row.sha256 and fresh[path]}, rows
    )
    return rows


def _remove_replaced(stage: Staging, dataset: str, rows: dict[index.Key, index.IndexRow]) -> None:
    """Drops the older extractors' pixels that `--redo` has replaced, in a run that was killed too."""
    older = {
        stored_videos.pixel_key(row.sha256, perturbation, extractor)
        for (name, _, perturbation), row in rows.items()
        for extractor in range(1, row.extractor)
        if name == dataset
    }
    _remove_unused(stage, older & stored_videos.all_extents(stage.store).keys(), rows)


def _remove_unused(stage: Staging, keys: set[str], rows: dict[index.Key, index.IndexRow]) -> None:
    for key in keys - {row.pixel_key(perturbation) for (_, _, perturbation), row in rows.items()}:
        for folder in stored_videos.versions(stage.store, key):
            stage.remove(folder)
