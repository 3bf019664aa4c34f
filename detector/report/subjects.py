"""The runs under test: their stores and thresholds, and what a reader should know of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dfpipe.detector.models.gend import AUTHORS_FILE
from dfpipe.detector.run_folder import read_own
from dfpipe.detector.runs import PLAN_FILE, Run, open_run
from dfpipe.detector.threshold import Calibration, Kind, OperatingPoint, load_calibration
from dfpipe.pipeline.store.reader import Store


@dataclass(frozen=True)
class Subject:
    """A run under test."""

    name: str
    run: Run
    store: Store
    asked_false_alarms: float | None
    _thresholds: dict[Kind | None, float] = field(default_factory=dict)

    @cached_property
    def calibration(self) -> Calibration | None:
        return load_calibration(self.run)

    @cached_property
    def point(self) -> OperatingPoint | None:
        """The one threshold for all videos."""
        return self.calibration.operating_point(self.asked_false_alarms) if self.calibration else None

    def threshold_for(self, kind: Kind | None) -> float | None:
        """The threshold that `scan` sets for a face of that kind, in a video of the usual length."""
        if self.calibration and kind not in self._thresholds:
            self._thresholds[kind] = self.calibration.operating_point(
                self.asked_false_alarms, kind=kind
            ).threshold
        return self._thresholds.get(kind)

    def describe_threshold(self) -> str:
        if not self.calibration:
            return "No threshold yet: set one with `dfpipe calibrate`."
        return self.calibration.describe(self.asked_false_alarms)

    def caveats(self) -> list[str]:
        """What may flatter or change its figures, and the leak guard cannot rule out."""
        run, caveats = self.run, []
        if "gend" in (run.ready, run.started_from) or run.weights_sha256 == AUTHORS_FILE.sha256:
            caveats.append(
                f"{self.name}: GenD's authors trained it on FF++'s training videos, and chose their "
                "checkpoint "
                "on validation parts of Celeb-DF++, FFIW and DeepSpeak. Its figures on those data sets, and "
                "on Celeb-DF, may be flattered."
            )
        if run.code and (trained := open_run(run.path).code) and run.code.sha256 != trained.sha256:
            caveats.append(f"{self.name}: {run.code} has changed since the run was trained.")
        return caveats


def seed_families(subjects: Sequence[Subject]) -> list[list[str]]:
    """The names of the runs that differ only in their seed."""
    families: dict[str, dict[int, str]] = defaultdict(dict)
    for subject in subjects:
        if (run := subject.run).seed is not None:
            data = hash(frozenset((video.sha256, video.label, video.role) for video in run.videos))
            config = sorted((key, repr(value)) for key, value in run.config.items() if key != "seed")
            plan = read_own(run.path / PLAN_FILE) or {}
            start = run.started_from, plan.get("pretrained"), plan.get("code")
            families[repr([run.model, run.size, config, run.settings, start, data])].setdefault(
                run.seed, subject.name
            )
    return [[*family.values()] for family in families.values() if len(family) > 1]
