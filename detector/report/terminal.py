"""The report as tables in the terminal."""

from collections.abc import Iterable

from dfpipe.detector.pages.formats import figure, percent, span
from dfpipe.detector.report.results import Figures, Report, SplitResult
from dfpipe.terminal import show, show_table

_HEADER = ["run", "AUC", "95% interval", "EER", "AP", "accuracy", "detected", "false\nalarms"]


def show_report(report: Report) -> None:
    for key, split in report.splits.items():
        where = ", ".join(filter(None, [split.part, split.compression]))
        counts = [f"{it:,}" for it in (split.listed, split.found, split.videos, split.unscored)]
        show("{} ({}): {} listed, {} found, {} scored, {} unscored".format(key, where, *counts))
        if split.first.reals or split.first.fakes:
            show_table(_HEADER, _rows(split))
        for remark in _remarks(split):
            show(f"  {remark}")
        show("")
    for name, sentence in report.thresholds.items():
        show(f"{name}: {sentence}")
    show(f"Report: {report.page}")


def _rows(split: SplitResult) -> Iterable[list[str]]:
    for name, run in split.runs.items():
        parts: dict[str, Figures] = {**run.methods, **run.robustness}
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
        if run.auc_bounds and split.unscored > split.refused:
            yield f"{name}: AUC {span(run.auc_bounds)} had the unscored videos gone worst and best."
        for branch, it in run.branches.items():
            yield f"{name}: the {branch} branch's share is {it.share:.0%}, its AUC {figure(it.auc)}."
        if split.published:
            yield f"{name}: AUC {figure(run.auc_mean_of_clips)} by the papers' rule (mean of all clips)."
    if papers := split.published:
        yield "The papers' own AUCs: " + ", ".join(f"{name} {auc:.3f}" for name, auc in papers.items()) + "."
    elif split.not_compared:
        yield f"Not compared with the papers: {split.not_compared}."
    for row in split.differences:
        yield f"{row.run} minus {row.minus}: AUC {row.auc_difference:+.3f} ({span(row.ci)})."
    for seeds in split.seeds:
        spread = f"mean AUC {seeds.auc_mean:.3f}, standard deviation {seeds.auc_std:.3f}"
        yield f"Seeds of one recipe ({', '.join(seeds.runs)}): {spread}."
    yield from split.notes
