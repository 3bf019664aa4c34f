"""`dfpipe report`, once its videos are in the store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from detector.report.evaluation import Evaluation, Subject
from detector.report.files import write_files
from detector.report.page import write_page
from detector.report.scores import Scorer
from detector.report.selection import Selection
from detector.run_folder import REPORT_FILES, REPORT_FOLDER, report_folder
from detector.runs import Run
from detector.threshold import load_calibration, require_rate
from pipeline.files import make_folder
from pipeline.settings import Device
from pipeline.store.reader import Store


@dataclass(frozen=True)
class Report:
    page: Path  # report.html; the CSV and JSON files lie beside it
    metrics: dict[str, dict[str, Any]]  # as in metrics.json
    thresholds: dict[str, str]  # by run: a sentence on where its threshold comes from


def prepare(runs: Sequence[Run], store: Store, out: Path | None, false_alarms: float | None) -> Path:
    """Refuses what can be refused before any video is extracted, and makes the report's folder."""
    require_rate(false_alarms)
    for run in runs:
        run.require_settings(store.settings)
    folder = make_folder(out or runs[0].path / REPORT_FOLDER)
    report_folder(folder).require_free(REPORT_FILES)
    return folder


def build_report(
    runs: Sequence[Run],
    store: Store,
    selections: Sequence[Selection],
    *,
    out: Path | None = None,
    false_alarms: float | None = None,
    shuffled: bool = True,
    device: Device = "auto",
    caveat: str | None = None,
) -> Report:
    """Score the selections with each run, and write the files. `caveat` heads the page."""
    runs = list({run.path.resolve(): run for run in runs}.values())
    out = prepare(runs, store, out, false_alarms)
    subjects, thresholds = [], {}
    for name, run in zip(_names(runs), runs, strict=True):
        calibration = load_calibration(run.path)
        point = calibration.operating_point(false_alarms) if calibration else None
        threshold, rate = (point.threshold, point.false_alarms) if point else (None, None)
        subjects.append(Subject(name, run, Scorer(run, store, device), threshold, rate))
        thresholds[name] = (
            calibration.describe(false_alarms)
            if calibration
            else "No threshold yet: set one with `dfpipe calibrate`."
        )
    evaluations = [Evaluation(it, subjects, store, shuffled=shuffled) for it in selections]
    with report_folder(out).draft() as draft:
        write_files(draft, evaluations)
        write_page(draft / "report.html", evaluations, store, thresholds, caveat)
    return Report(out / "report.html", {it.selection.key: it.metrics for it in evaluations}, thresholds)


def _names(runs: Sequence[Run]) -> list[str]:
    """The folder's name, or its path where two share a name."""
    names = [run.path.resolve().name for run in runs]
    counts = Counter(names)
    return [name if counts[name] == 1 else str(run.path) for name, run in zip(names, runs, strict=True)]
