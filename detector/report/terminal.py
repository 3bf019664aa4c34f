"""The report as tables in the terminal."""

from collections.abc import Iterable

from dfpipe.detector.pages.formats import count, figure, percent, span
from dfpipe.detector.report.evaluation import SHUFFLED
from dfpipe.detector.report.results import Figures, Report, RunFigures, SplitResult
from dfpipe.terminal import show, show_table

_HEADER = ["run", "AUC", "95% interval", "EER", "AP", "accuracy", "detected", "false\nalarms"]


def show_report(report: Report) -> None:
    for key, split in report.splits.items():
        where = ", ".join(filter(None, [split.part, split.compression]))
        counts = [f"{it:,}" for it in (split.listed, split.found, split.videos, split.unscored)]
        show("{} ({}): {} listed, {} found, {} scored, {} unscored".format(key, where, *counts))
        if any(run.reals or run.fakes for run in split.runs.values()):
            show_table(_HEADER, _rows(split))
        for remark in _remarks(split):
            if remark not in report.table.notes:
                show(f"  {remark}")
        show("")
    for name, sentence in report.thresholds.items():
        show(f"{name}: {sentence}")
    show("")
    show(report.table.caption)
    show_table(report.table.header, report.table.rows)
    for note in report.table.notes:
        show(note)
    show(f"Report: {report.page}")


def _rows(split: SplitResult) -> Iterable[list[str]]:
    for name, run in split.runs.items():
        parts: dict[str, Figures] = {**run.methods, **run.robustness}
        if SHUFFLED in run.robustness:  # it is of a sample, and so needs a sentence
            del parts[SHUFFLED]
        for title, it in [(name, run), *((f"  {part}", figures) for part, figures in parts.items())]:
            ranking = [figure(it.auc), span(it.auc_ci), figure(it.eer), figure(it.ap)]
            rates = map(percent, (it.accuracy, it.detection_rate, it.false_alarm_rate))
            yield [title, *ranking, *rates]


def _remarks(split: SplitResult) -> Iterable[str]:
    if split.first.reason:
        yield f"No AUC: {split.first.reason}."
    for label, counts in split.counts.items():
        for reason, number in counts.reasons.items():
            yield f"Unscored: {number} {label}, {reason}."
    for name, run in split.runs.items():
        yield from (f"{name}: {remark}" for remark in _run_remarks(run, split))
    if papers := split.published:
        yield "The papers' own AUCs: " + ", ".join(f"{name} {auc:.3f}" for name, auc in papers.items()) + "."
    elif split.not_compared:
        yield f"Not compared with the papers: {split.not_compared}."
    for row in split.against_first:
        videos = count(row.videos, "video")
        yield f"{row.run} minus {row.minus}: AUC {row.auc_difference:+.3f} ({span(row.ci)}) on {videos}."
    yield from split.notes


def _run_remarks(run: RunFigures, split: SplitResult) -> Iterable[str]:
    for unit, auc in (("clip", run.auc_by_clip), ("frame", run.auc_by_frame)):
        if auc is not None:
            yield f"AUC {figure(auc)} by {unit}."
    if split.published and run.auc_mean_of_clips is not None:
        yield f"AUC {figure(run.auc_mean_of_clips)} by the papers' rule (mean of all clips)."
    if run.auc_bounds and run.auc_bounds[0] < run.auc_bounds[1]:
        yield f"AUC {span(run.auc_bounds)} had the unscored videos gone worst and best."
    if it := run.robustness.get(SHUFFLED):
        yield (
            f"with shuffled frames, AUC {figure(it.auc)} against {figure(it.auc_clean)} on "
            f"{count(it.videos, 'video')}."
        )
    by_quality = run.detection_rate_by_quality, run.false_alarm_rate_by_quality
    if by_quality != (run.detection_rate, run.false_alarm_rate):
        detected, false_alarms = map(percent, by_quality)
        yield (
            f"{detected} detected and {false_alarms} false alarms at scan's thresholds for each face's "
            "quality."
        )
    for branch, share in run.branches.items():
        yield f"the {branch} branch's share is {share.share:.0%}, its AUC {figure(share.auc)}."
