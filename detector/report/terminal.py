"""The report as tables in the terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from detector.pages.formats import figure, percent, span
from detector.report.build import Report
from pipeline.console import printable, results

_HEADER = ["AUC", "95% interval", "EER", "AP", "accuracy", "detected", "false alarms"]


def show_report(report: Report) -> None:
    for key, split in report.metrics.items():
        where = ", ".join(filter(None, [split["part"], split["compression"]]))
        counts = [f"{split[name]:,}" for name in ("listed", "found", "videos", "unscored")]
        _line("{} ({}): {} listed, {} found, {} scored, {} unscored".format(key, where, *counts))
        if split["reals"] or split["fakes"]:
            _table(_rows(split))
        for remark in _remarks(split):
            _line(f"  {remark}")
        _line("")
    for name, sentence in report.thresholds.items():
        _line(f"{name}: {sentence}")
    _line(f"Report: {report.page}")


def _rows(split: dict[str, Any]) -> Iterable[list[str]]:
    for name, run in split["runs"].items():
        parts = {**run["methods"], **run["robustness"]}
        for title, it in [(name, run), *((f"  {part}", figures) for part, figures in parts.items())]:
            ranking = [figure(it["auc"]), span(it["auc_ci"]), figure(it["eer"]), figure(it["ap"])]
            rates = [percent(it[rate]) for rate in ("accuracy", "detection_rate", "false_alarm_rate")]
            yield [printable(title), *ranking, *rates]


def _remarks(split: dict[str, Any]) -> Iterable[str]:
    if split["reason"]:
        yield f"No AUC: {split['reason']}."
    for label, counts in split["counts"].items():
        for reason, number in counts["reasons"].items():
            yield f"Unscored: {number} {label}, {reason}."
    for name, run in split["runs"].items():
        if run["auc_bounds"] and split["unscored"] > split["refused"]:
            yield f"{name}: AUC {span(run['auc_bounds'])} had the unscored videos gone worst and best."
        for branch, it in run["branches"].items():
            yield f"{name}: the {branch} branch's share is {it['share']:.0%}, its AUC {figure(it['auc'])}."
        if split["published"]:
            yield f"{name}: AUC {figure(run['auc_mean_of_clips'])} by the papers' rule (mean of all clips)."
    if papers := split["published"]:
        yield "The papers' own AUCs: " + ", ".join(f"{name} {auc:.3f}" for name, auc in papers.items()) + "."
    elif split["not_compared"]:
        yield f"Not compared with the papers: {split['not_compared']}."
    for row in split["differences"]:
        yield f"{row['run']} minus {row['minus']}: AUC {row['auc_difference']:+.3f} ({span(row['ci'])})."
    for row in split["seeds"]:
        spread = f"mean AUC {row['auc_mean']:.3f}, standard deviation {row['auc_std']:.3f}"
        yield f"Seeds of one recipe ({', '.join(row['runs'])}): {spread}."
    yield from split["notes"]


def _table(rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    table.add_column("run", overflow="fold")
    for title in _HEADER:
        table.add_column(title.replace("false ", "false\n"), justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    if not results.is_terminal:  # a log has no width to keep to
        table.width = results.measure(table, options=results.options.update_width(1000)).maximum
    results.print(table, crop=False)


def _line(text: str) -> None:
    results.print(printable(text), soft_wrap=True)
