"""The report's JSON and CSV files."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dfpipe.detector.report.evaluation import Evaluation
from dfpipe.detector.report.results import Figures, Report
from dfpipe.terminal import printable

_ENTRY = ["path", "label", "method", "group", "compression"]
_SCORES = ["score", "mean_of_clips", "num_faces", "num_clips"]
_BRANCH = ["logit", "share"]
_FIGURES = ["reals", "fakes", "auc", "eer", "ap", "accuracy", "detection_rate", "false_alarm_rate"]


def write_files(out: Path, report: Report, evaluations: Sequence[Evaluation]) -> None:
    """scores.csv holds exactly the videos behind the main figures; the others have files of their own."""
    (out / "metrics.json").write_text(json.dumps(report.metrics, indent=2) + "\n")
    scored = ["split", "run", "dataset", *_ENTRY, *_SCORES]
    branches = _branch_names(evaluations)
    scored += [f"{name}_{field}" for name in branches for field in _BRANCH]
    _write_csv(out / "scores.csv", scored, _score_rows(evaluations, branches, clean=True))
    _write_csv(
        out / "robustness.csv", [*scored, "condition"], _score_rows(evaluations, branches, clean=False)
    )
    unscored = (
        [it.selection.key, *_fields(video.entry, _ENTRY), video.reason, video.seen_as]
        for it in evaluations
        for video in it.unscored
    )
    _write_csv(out / "unscored.csv", ["split", *_ENTRY, "reason", "seen_as"], unscored)
    header = ["split", "run", "method", "condition", *_FIGURES, "auc_low", "auc_high"]
    _write_csv(out / "metrics.csv", header, _figure_rows(report))


def _branch_names(evaluations: Sequence[Evaluation]) -> list[str]:
    clean = (scores[None] for it in evaluations for scores in it.scores.values())
    return list(dict.fromkeys(name for run in clean for video in run.values() for name in video.branches))


def _score_rows(
    evaluations: Sequence[Evaluation], branches: list[str], *, clean: bool
) -> Iterator[list[object]]:
    for it in evaluations:
        conditions = [(None, it.videos)] if clean else it.conditions.items()
        for condition, videos in conditions:
            for run, scores in it.scores.items():
                for video in (video for video in videos if video.id in scores[condition]):
                    row = [it.selection.key, run, video.dataset, *_fields(video, _ENTRY)]
                    scored = scores[condition][video.id]
                    row += _fields(scored, _SCORES)
                    for branch in map(scored.branches.get, branches):
                        row += _fields(branch, _BRANCH) if branch else [None] * len(_BRANCH)
                    yield row + [condition] * (not clean)


def _figure_rows(report: Report) -> Iterator[list[object]]:
    for key, split in report.splits.items():
        for run, whole in split.runs.items():
            parts: list[tuple[str | None, str | None, Figures]] = [(None, None, whole)]
            parts += [(method, None, figures) for method, figures in whole.methods.items()]
            parts += [(None, condition, figures) for condition, figures in whole.robustness.items()]
            for method, condition, it in parts:
                yield [key, run, method, condition, *_fields(it, _FIGURES), *(it.auc_ci or (None, None))]


def _fields(record: object, names: list[str]) -> list[object]:
    return [getattr(record, name) for name in names]


def _write_csv(path: Path, header: list[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe stands in front."""
    text = printable(cell)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
