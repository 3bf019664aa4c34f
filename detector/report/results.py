"""What a report found, as records. metrics.json, the CSV files, the page and the terminal all show these.

A new metric is a field of `Figures`, which `figures.py` fills in with a function from `detector/metrics.py`.
"""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

Interval = list[float]  # its low and its high end


@dataclass(kw_only=True)
class Figures:
    """One run's figures on one set of videos. A figure is None where it cannot be computed."""

    auc: float | None = None
    auc_ci: Interval | None = None
    eer: float | None = None
    ap: float | None = None
    auc_mean_of_clips: float | None = None  # by the papers' rule
    auc_by_clip: float | None = None  # of a model that scores clips
    auc_by_frame: float | None = None  # of a model that scores stills
    reason: str | None = None  # why there is no AUC
    accuracy: float | None = None
    detection_rate: float | None = None
    false_alarm_rate: float | None = None
    detection_rate_by_quality: float | None = (
        None  # at the threshold that `scan` sets for each face's quality
    )
    false_alarm_rate_by_quality: float | None = None
    reals: int
    fakes: int


@dataclass(kw_only=True)
class MethodFigures(Figures):
    """One forgery method's fakes against all the reals."""

    in_training: bool | None  # None where the run names no methods


@dataclass(kw_only=True)
class ConditionFigures(Figures):
    """The videos under one perturbation, or with their frames shuffled."""

    videos: int
    auc_clean: float | None  # of the same videos as they are


@dataclass
class BranchFigures:
    share: float  # of the videos' scores, on average
    auc: float | None  # of this branch alone


@dataclass(kw_only=True)
class RunFigures(Figures):
    """All of one run's figures on one split, or those of a file of scores."""

    leaks_checked: bool  # False for a file, since nothing is known of what its tool has seen
    lacking: int  # test videos for which a file has no score
    auc_bounds: Interval | None  # had the unscored videos gone worst and best
    threshold: float | None
    threshold_false_alarms: float | None
    branches: dict[str, BranchFigures]
    methods: dict[str, MethodFigures]
    robustness: dict[str, ConditionFigures]


@dataclass
class ClassCounts:
    listed: int
    found: int
    scored: int
    unscored: int
    reasons: dict[str, int]


@dataclass
class Difference:
    """The AUC of `run` less that of `minus`, with its interval on the same bootstrap draws."""

    run: str
    minus: str
    auc_difference: float
    ci: Interval
    videos: int  # that both have scored


@dataclass
class SeedSpread:
    """The AUCs of runs that differ only in their seed."""

    runs: list[str]
    auc_mean: float
    auc_std: float


@dataclass(kw_only=True)
class SplitResult:
    """One `--split` under every run. docs/report.md explains each field."""

    dataset: str
    part: str
    compression: str | None
    is_test: bool
    listed: int
    found: int
    videos: int
    unscored: int
    refused: int
    counts: dict[str, ClassCounts]
    published: dict[str, float] | None
    not_compared: str | None
    notes: list[str]
    runs: dict[str, RunFigures]
    differences: list[Difference]
    seeds: list[SeedSpread]

    @property
    def first(self) -> RunFigures:
        return next(iter(self.runs.values()))

    @property
    def against_first(self) -> list[Difference]:
        return [it for it in self.differences if it.minus == next(iter(self.runs))]


@dataclass(frozen=True)
class Table:
    """The table for a paper, as plain text: runs as rows and test sets as columns."""

    caption: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


@dataclass(frozen=True)
class Report:
    """A finished report."""

    page: Path  # report.html; the CSV and JSON files lie beside it
    splits: dict[str, SplitResult] = field(repr=False)  # by the split as it was typed
    thresholds: dict[str, str]  # by run: a sentence on where its threshold comes from
    table: Table = field(repr=False)

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        """The content of metrics.json: for each split its first run's figures, and then its own fields."""
        return {
            key: asdict(it.first) | {"run": next(iter(it.runs))} | asdict(it)
            for key, it in self.splits.items()
        }
