"""`dfpipe report`, once its videos are in the stores."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dfpipe.detector.report.evaluation import Evaluation
from dfpipe.detector.report.files import FILES, write_files
from dfpipe.detector.report.page import PAGE, write_page
from dfpipe.detector.report.results import Report
from dfpipe.detector.report.score_files import ScoreFile
from dfpipe.detector.report.scores import Scorer
from dfpipe.detector.report.selection import TestSet
from dfpipe.detector.report.subjects import Subject, seed_families
from dfpipe.detector.report.summary import describe_extractors, summarise
from dfpipe.detector.report.table import make_table
from dfpipe.detector.run_folder import REPORT_FOLDER, report_folder
from dfpipe.detector.runs import Run, distinct_names
from dfpipe.files import make_folder
from dfpipe.options import ReportOptions, several
from dfpipe.pipeline.store.reader import Store

REPORTS_FOLDER = Path("reports")  # for what has no run folder of the user's to go into


def prepare_folder(runs: Sequence[Run], files: Sequence[ScoreFile], options: ReportOptions) -> Path:
    """Makes the report's folder. Call it before the slow work, since it may refuse to overwrite a file."""
    if options.out:
        folder = Path(options.out)
    elif runs and not runs[0].ready and os.access(runs[0].path, os.W_OK):
        folder = runs[0].path / REPORT_FOLDER
    else:
        folder = REPORTS_FOLDER / (runs[0].name if runs else files[0].path.stem)
    report_folder(make_folder(folder)).require_free([PAGE, *FILES])
    return folder


def build_report(
    runs: Sequence[Run],
    stores: Store | Sequence[Store],
    test_sets: Sequence[TestSet],
    options: ReportOptions,
    files: Sequence[ScoreFile] = (),
) -> Report:
    """Scores the test sets with each run, from the first store that suits it, and writes the report."""
    subjects = []
    for name, run in zip(distinct_names(runs), runs, strict=True):
        store = max(several(stores), key=lambda it: run.accepts(it.settings))
        run.require_settings(store.settings)
        subjects.append(Subject(name, run, store, options.false_alarms))
    out, thresholds = (
        prepare_folder(runs, files, options),
        {it.name: it.describe_threshold() for it in subjects},
    )

    evaluations = [Evaluation(it, subjects) for it in test_sets]
    for subject in subjects:  # run by run, so that only one model is in memory
        scorer = Scorer(subject.run, subject.store, options.device)
        for evaluation in evaluations:
            evaluation.score(subject, scorer, shuffled=options.shuffled)
    for evaluation in evaluations:
        evaluation.add_files(files)

    families = seed_families(subjects)
    splits = {it.selection.key: summarise(it, families) for it in evaluations}
    caveats = [caveat for subject in subjects for caveat in subject.caveats()]
    if len(extractors := sum((it.extractors for it in evaluations), Counter[int]())) > 1:
        caveats.append(describe_extractors(extractors))
    if options.caveat:
        caveats.append(options.caveat)
    report = Report(out / PAGE, splits, thresholds, make_table(splits, families, caveats))
    with report_folder(out).draft() as draft:
        write_files(draft, report, evaluations)
        write_page(draft / PAGE, report, evaluations, options.caveat)
    return report
