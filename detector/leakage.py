"""What runs have seen, so that none of it, and no copy of it, serves as a test or sets a threshold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from dfpipe.detector.runs import Run
from dfpipe.detector.threshold import load_calibration
from dfpipe.footage import Footage, find_sources
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import Video

Use = Literal["trained on", "validated on", "calibrated on"]
_USES: dict[str | None, Use] = {"train": "trained on", "val": "validated on"}


@dataclass(frozen=True, slots=True)
class Exposure:
    """One video that a run has seen, and how."""

    use: Use
    name: str
    footage: Footage


def exposures(run: Run, store: Store | None = None, videos: Sequence[Video] = ()) -> Iterator[Exposure]:
    """All that the run has seen. Imported weights name whole splits, which `store` and `videos` fill in."""
    stored = {it.sha256: it for it in store.videos() if it.num_clips and not it.perturbation} if store else {}
    for seen in run.videos:
        footage = Footage(seen.group, seen.sha256, seen.fingerprint)
        if store and not seen.fingerprint.traces and seen.sha256 in stored:  # as in a run of format 1
            traces = store.fingerprint(stored[seen.sha256]).traces
            footage = replace(footage, fingerprint=replace(seen.fingerprint, traces=traces))
        yield Exposure(_USES[seen.role], seen.id, footage)
    if calibration := load_calibration(run):
        for genuine in calibration.videos + calibration.earlier_videos:
            yield Exposure("calibrated on", genuine.name, genuine.footage)
    if store:
        for video in [*stored.values(), *videos]:
            # A data set that was made from another's footage shares that one's groups.
            owners = video.dataset, video.group.partition("/")[0]
            if any(video.split in run.seen_splits.get(owner, ()) for owner in owners):
                yield Exposure(_USES[video.split], video.id, store.footage(video))


def find_exposures(
    videos: Sequence[Footage], seen: Sequence[Exposure]
) -> tuple[list[str], list[Exposure | None]]:
    """Each video's source, and how that footage was seen, if it was."""
    sources = find_sources(videos, [exposure.footage for exposure in seen])
    by_source: dict[str, Exposure] = {}
    for source, exposure in zip(sources[len(videos) :], seen, strict=True):
        by_source.setdefault(source, exposure)
    return sources[: len(videos)], [by_source.get(source) for source in sources[: len(videos)]]
