"""Which videos cannot be tests, because a run has seen them or other videos of the same footage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from detector.report.copies import find_copies
from detector.runs import Fingerprint, Run
from detector.threshold import load_calibration
from pipeline.records import Video
from pipeline.store.reader import Store

_VERBS = {"train": "trained on", "val": "validated on"}
_CHUNK = 20_000  # fingerprints in memory at a time


@dataclass(frozen=True, slots=True)
class Sighting:
    verb: str
    name: str  # of the video that the run saw
    group: str


class Seen:
    """All that any of the runs has seen, so that runs side by side are tested on the same videos."""

    def __init__(self, runs: Sequence[Run], store: Store) -> None:
        self._store = store
        self._by_hash: dict[str, Sighting] = {}
        self._by_group: dict[str, Sighting] = {}
        self._prints: list[Fingerprint] = []
        self._printed: list[Sighting] = []
        self._whole_splits = {
            (name, split) for run in runs for name, it in run.seen_splits.items() for split in it
        }
        for run in runs:
            for sighting, sha256, fingerprint in self._sightings(run):
                self._by_group.setdefault(sighting.group, sighting)
                if sha256 and sha256 not in self._by_hash:
                    self._by_hash[sha256] = sighting
                    self._prints.append(fingerprint)
                    self._printed.append(sighting)

    def among(self, videos: Sequence[Video]) -> dict[str, Sighting]:
        """By id, those that are a seen video, a copy of one, or in a group with either."""
        seen = {video.id: sighting for video in videos if (sighting := self._by_record(video))}
        unknown = [video for video in videos if video.num_clips and video.id not in seen]
        sources = [sighting.group for sighting in self._printed]
        for start in range(0, len(unknown) if self._prints else 0, _CHUNK):
            some = unknown[start : start + _CHUNK]
            matches = find_copies([self._fingerprint(video) for video in some], self._prints, sources)
            seen |= {v.id: self._printed[match] for v, match in zip(some, matches, strict=True) if match >= 0}
        groups = {video.group: seen[video.id] for video in videos if video.id in seen}
        return {
            video.id: seen.get(video.id, groups[video.group]) for video in videos if video.group in groups
        }

    def _by_record(self, video: Video) -> Sighting | None:
        sighting = self._by_hash.get(video.sha256 or "") or self._by_group.get(video.group)
        return sighting or self._by_split(video)

    def _by_split(self, video: Video) -> Sighting | None:
        """Imported weights name whole splits. A data set made from that footage shares their groups."""
        owners = (video.dataset, video.group.partition("/")[0])
        if video.split and any((owner, video.split) in self._whole_splits for owner in owners):
            return Sighting(_VERBS[video.split], video.group, video.group)
        return None

    def _sightings(self, run: Run) -> Iterator[tuple[Sighting, str | None, Fingerprint]]:
        for seen in run.videos:
            yield Sighting(_VERBS[seen.role], seen.id, seen.group), seen.sha256, seen.fingerprint
        if calibration := load_calibration(run.path):
            for genuine in calibration.videos + calibration.earlier_videos:
                fingerprint = Fingerprint(genuine.thumbnail, genuine.motion)
                yield Sighting("calibrated on", genuine.name, genuine.group), genuine.sha256, fingerprint
        for dataset, splits in run.seen_splits.items():
            for video in self._store.videos(dataset):
                if video.split and video.split in splits and video.num_clips and not video.perturbation:
                    sighting = Sighting(_VERBS[video.split], video.id, video.group)
                    yield sighting, video.sha256, self._fingerprint(video)

    def _fingerprint(self, video: Video) -> Fingerprint:
        return Fingerprint(self._store.outcome(video).thumbnail, self._store.clips(video)[0].motion)
