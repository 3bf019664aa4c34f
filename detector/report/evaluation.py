"""One test set under several runs and files of scores: what is scored, and what is not and why."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from dfpipe.detector.leakage import Exposure, exposures, find_exposures
from dfpipe.detector.report.figures import ScoredSet
from dfpipe.detector.report.score_files import ScoreFile
from dfpipe.detector.report.scores import Scorer, Scores
from dfpipe.detector.report.selection import TestSet
from dfpipe.detector.report.subjects import Subject
from dfpipe.detector.scoring import why_unjudged
from dfpipe.footage import independent_units
from dfpipe.pipeline.store.reader import Store
from dfpipe.pipeline.store.videos import covers
from dfpipe.records import Entry, Video

SHUFFLED = "shuffled"
NOT_IN_FILE = "no score in the file"
# By default one video in this many is scored again with its frames shuffled, within those limits for a class.
SHUFFLE_ONE_IN, FEWEST_SHUFFLED, MOST_SHUFFLED = 16, 2, 250

Condition = str | None  # a perturbation or SHUFFLED; None is the videos as they are


@dataclass(frozen=True)
class Unscored:
    entry: Entry
    reason: str
    seen_as: str | None = None  # the run's video that made this one unfit as a test


class Evaluation:
    """The scores of one test set. Give it each run with `score`, and then the files with `add_files`.

    What one run has seen or cannot judge is left out for all, so that they compare. A file that lacks a video
    changes only its own figures.
    """

    def __init__(self, selection: TestSet, subjects: Sequence[Subject]) -> None:
        self.selection, self.subjects = selection, subjects
        self.files: Sequence[ScoreFile] = ()
        self.scores: dict[str, dict[Condition, dict[str, Scores]]] = {}  # by name, condition and path
        self.unscored: dict[str, Unscored] = {}  # by path
        self.stored = {
            store: _stored(selection, store) for store in dict.fromkeys(it.store for it in subjects)
        }
        self._seen: dict[str, Exposure] = {}
        sources: dict[str, str] = {}
        for store, videos in self.stored.items():
            clean = [*videos[None].values()]
            exposed = [
                seen for it in subjects if it.store is store for seen in exposures(it.run, store, clean)
            ]
            named, found = find_exposures([store.footage(video) for video in clean], exposed)
            self._seen = {video.path: it for video, it in zip(clean, found, strict=True) if it} | self._seen
            sources = sources or dict(zip(videos[None], named, strict=True))
        entries = selection.entries
        units = independent_units(
            [sources.get(it.path, it.group) for it in entries], [it.group for it in entries]
        )
        self._units = {entry.path: unit for entry, unit in zip(entries, units, strict=True)}
        self.unscored = {entry.path: it for entry in entries if (it := self._why_unscored(entry))}
        self._to_shuffle = self._draw_for_shuffling()

    @property
    def videos(self) -> list[Entry]:
        """Those that are scored."""
        return [entry for entry in self.selection.entries if entry.path not in self.unscored]

    def score(self, subject: Subject, scorer: Scorer, *, shuffled: bool | None) -> None:
        """`shuffled` asks for all videos again with shuffled frames, for none, or with None for a sample."""
        stored, scores = self.stored[subject.store], self.scores.setdefault(subject.name, {})

        def add(condition: Condition, videos: Sequence[Video]) -> None:
            title = " ".join(filter(None, ["Scoring", self.selection.key, condition, "with", subject.name]))
            scores[condition] = scorer.scores(
                [it for it in videos if it.path not in self.unscored and (it.num_clips or it.num_stills)],
                title=title,
                max_clips=self.selection.max_clips,
                shuffled=condition == SHUFFLED,
            )

        add(None, [*stored[None].values()])
        for entry in self.videos:
            if entry.path not in scores[None]:
                self.unscored[entry.path] = Unscored(entry, _why_unjudged(subject, stored[None][entry.path]))
        for perturbation in sorted(filter(None, stored)):
            add(perturbation, [*stored[perturbation].values()])
        has_both_classes = {entry.label for entry in self.videos} >= {"real", "fake"}
        if shuffled is not False and has_both_classes and subject.run.inputs != ("stills",):
            add(SHUFFLED, [it for it in stored[None].values() if shuffled or it.path in self._to_shuffle])

    def add_files(self, files: Sequence[ScoreFile]) -> None:
        self.files, paths = (
            files,
            {entry.path: self.selection.file(entry) for entry in self.selection.entries},
        )
        for file in files:
            own = {path: Scores(file.scores[it]) for path, it in paths.items() if it in file.scores}
            self.scores[file.name] = {None: own}
        for entry in () if self.subjects else self.videos:
            if not any(paths[entry.path] in file.scores for file in files):
                self.unscored[entry.path] = Unscored(entry, NOT_IN_FILE)

    def scored(self, name: str, condition: Condition = None) -> list[Entry]:
        """The videos behind one run's or file's figures, and the unlabelled ones that it has scored."""
        return [entry for entry in self.videos if entry.path in self.scores[name][condition]]

    def sample(self, name: str, condition: Condition = None) -> ScoredSet:
        labelled = [entry for entry in self.scored(name, condition) if entry.label]
        return ScoredSet(labelled, self.scores[name][condition], self._units)

    @cached_property
    def samples(self) -> dict[str, ScoredSet]:
        return {name: self.sample(name) for name in self.scores}

    @cached_property
    def tests(self) -> list[Entry]:
        """The videos that were found and not refused, scored or not."""
        refused = {path for path, it in self.unscored.items() if it.seen_as}
        return [entry for entry in self.selection.entries if entry.path not in refused]

    def lacking(self, file: ScoreFile) -> list[Entry]:
        return [entry for entry in self.tests if entry.path not in self.scores[file.name][None]]

    @property
    def num_seen(self) -> int:
        """Those that a run has seen, and that were not refused since that part was asked for."""
        return sum(entry.path in self._seen for entry in self.tests)

    @cached_property
    def num_cut_short(self) -> int:
        """Those whose extraction stopped before the protocol's last clip."""
        if (wanted := self.selection.max_clips) is None:
            return 0
        return sum(
            not all(
                covers(store.outcome(it[None][entry.path]).max_clips, wanted)
                for store, it in self.stored.items()
            )
            for entry in self.videos
        )

    @cached_property
    def extractors(self) -> Counter[int]:
        """How many of the scored videos and their perturbed copies each version of the extractor made."""
        return Counter(
            video.extractor
            for conditions in self.stored.values()
            for videos in conditions.values()
            for video in videos.values()
            if video.folder and video.path not in self.unscored
        )

    def _why_unscored(self, entry: Entry) -> Unscored | None:
        videos = [video for it in self.stored.values() if (video := it[None].get(entry.path))]
        if len(videos) < len(self.stored):
            return Unscored(entry, "not extracted")
        # Who asks for the training or validation videos gets them, marked as no test.
        if (exposure := self._seen.get(entry.path)) and self.selection.part not in ("train", "val"):
            return Unscored(entry, f"refused: the run was {exposure.use} this footage", exposure.name)
        if empty := next((it for it in videos if not (it.num_clips or it.num_stills)), None):
            return Unscored(entry, empty.reason or empty.status)
        if len({video.sha256 for video in videos}) > 1:
            return Unscored(entry, "the runs' stores hold different files of this name")
        return None

    def _draw_for_shuffling(self) -> set[str]:
        """The draw goes by the paths alone, so a later report finds most of its scores kept."""
        drawn: set[str] = set()
        for label in ("real", "fake"):
            paths = [
                entry.path
                for entry in self.videos
                if entry.label == label and all(it[None][entry.path].num_clips for it in self.stored.values())
            ]
            paths.sort(key=lambda path: hashlib.sha256(ascii(path).encode()).digest())
            drawn.update(paths[: min(max(len(paths) // SHUFFLE_ONE_IN, FEWEST_SHUFFLED), MOST_SHUFFLED)])
        return drawn


def _stored(selection: TestSet, store: Store) -> dict[Condition, dict[str, Video]]:
    """The test set's videos in that store, by perturbation and path."""
    paths = {entry.path for entry in selection.entries}
    videos: dict[Condition, dict[str, Video]] = defaultdict(dict, {None: {}})
    for video in store.videos(selection.stored_as.get(store.path, selection.listing.name)):
        if video.path in paths:
            videos[video.perturbation][video.path] = video
    return dict(videos)


def _why_unjudged(subject: Subject, video: Video) -> str:
    if "stills" in subject.run.inputs and not video.num_stills:
        return "no stills: an earlier release extracted it, and they cannot be added without its file"
    return why_unjudged(subject.store.outcome(video))
