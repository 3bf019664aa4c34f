"""`dfpipe report`, once its videos are in the store."""

from collections.abc import Sequence
from pathlib import Path

from dfpipe.detector.report.evaluation import EvaluatedRun, evaluate
from dfpipe.detector.report.files import write_files
from dfpipe.detector.report.page import write_page
from dfpipe.detector.report.results import Report
from dfpipe.detector.report.scores import Scorer
from dfpipe.detector.report.selection import TestSet
from dfpipe.detector.run_folder import REPORT_FILES, REPORT_FOLDER, report_folder
from dfpipe.detector.runs import Run, distinct_names
from dfpipe.detector.threshold import load_calibration
from dfpipe.files import make_folder
from dfpipe.options import ReportOptions
from dfpipe.pipeline.store.reader import Store


def prepare_folder(runs: Sequence[Run], store: Store, options: ReportOptions) -> Path:
    """Refuses what can be refused before any video is extracted, and makes the report's folder."""
    for run in runs:
        run.require_settings(store.settings)
    folder = make_folder(Path(options.out or runs[0].path / REPORT_FOLDER))
    report_folder(folder).require_free(REPORT_FILES)
    return folder


def build_report(
    runs: Sequence[Run], store: Store, test_sets: Sequence[TestSet], options: ReportOptions
) -> Report:
    """Scores the test sets with each run, and writes the report's files."""
    runs = list({run.path.resolve(): run for run in runs}.values())
    out = prepare_folder(runs, store, options)
    subjects, thresholds = [], {}
    for name, run in zip(distinct_names(runs), runs, strict=True):
        calibration = load_calibration(run)
        point = calibration.operating_point(options.false_alarms) if calibration else None
        threshold, rate = (point.threshold, point.false_alarms) if point else (None, None)
        subjects.append(EvaluatedRun(name, run, Scorer(run, store, options.device), threshold, rate))
        thresholds[name] = (
            calibration.describe(options.false_alarms)
            if calibration
            else "No threshold yet: set one with `dfpipe calibrate`."
        )
    evaluations = [evaluate(it, subjects, store, shuffled=options.shuffled is not False) for it in test_sets]
    report = Report(out / "report.html", {it.selection.key: it.result for it in evaluations}, thresholds)
    with report_folder(out).draft() as draft:
        write_files(draft, report, evaluations)
        write_page(draft / "report.html", evaluations, store, thresholds, options.caveat)
    return report
