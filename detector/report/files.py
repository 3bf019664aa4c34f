"""The report's files, but for its page."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from dfpipe.detector.report.evaluation import NOT_IN_FILE, Evaluation
from dfpipe.detector.report.results import Figures, Report
from dfpipe.detector.report.table import as_latex, as_markdown
from dfpipe.terminal import printable

FILES = (
    "metrics.json",
    "metrics.csv",
    "scores.csv",
    "robustness.csv",
    "unscored.csv",
    "clips.csv",
    "table.md",
    "table.tex",
)

_ENTRY = ["path", "label", "method", "group", "compression"]
_SCORES = ["score", "mean_of_clips", "num_faces", "num_clips"]
_BRANCH = ["logit", "share"]
_SAMPLE = ["kind", "person", "track", "start_frame", "start_seconds", "end_seconds", "score"]
_FIGURES = ["reals", "fakes", "auc", "eer", "ap", "accuracy", "detection_rate", "false_alarm_rate"]
_AFTER_INTERVAL = ["auc_by_clip", "auc_by_frame", "detection_rate_by_quality", "false_alarm_rate_by_quality"]


def write_files(out: Path, report: Report, evaluations: Sequence[Evaluation]) -> None:
    """scores.csv holds exactly the videos behind the main figures; the others have files of their own."""
    (out / "metrics.json").write_text(json.dumps(report.metrics, indent=2) + "\n")
    (out / "table.md").write_text(as_markdown(report.table), encoding="utf-8")
    (out / "table.tex").write_text(as_latex(report.table), encoding="utf-8")
    branches = _branch_names(evaluations)
    header = ["split", "run", "dataset", *_ENTRY, *_SCORES]
    header += [f"{name}_{field}" for name in branches for field in _BRANCH]
    _write_csv(
        out / "scores.csv", [*header, "threshold_by_quality"], _score_rows(evaluations, branches, clean=True)
    )
    header += ["condition", "threshold_by_quality"]
    _write_csv(out / "robustness.csv", header, _score_rows(evaluations, branches, clean=False))
    _write_csv(
        out / "clips.csv", ["split", "run", "dataset", "path", "label", *_SAMPLE], _sample_rows(evaluations)
    )
    _write_csv(
        out / "unscored.csv", ["split", *_ENTRY, "reason", "seen_as", "run"], _unscored_rows(evaluations)
    )
    header = ["split", "run", "method", "condition", *_FIGURES, "auc_low", "auc_high", *_AFTER_INTERVAL]
    _write_csv(out / "metrics.csv", header, _figure_rows(report))


def _branch_names(evaluations: Sequence[Evaluation]) -> list[str]:
    clean = (scores[None] for it in evaluations for scores in it.scores.values())
    return list(dict.fromkeys(name for run in clean for video in run.values() for name in video.branches))


def _score_rows(
    evaluations: Sequence[Evaluation], branches: list[str], *, clean: bool
) -> Iterator[list[object]]:
    for it in evaluations:
        subjects = {subject.name: subject for subject in it.subjects}
        for run, scores in it.scores.items():
            for condition in [None] if clean else filter(None, scores):
                for video in it.scored(run, condition):
                    scored = scores[condition][video.path]
                    row = [it.selection.key, run, it.selection.listing.name, *_fields(video, _ENTRY)]
                    row += _fields(scored, _SCORES)
                    for branch in map(scored.branches.get, branches):
                        row += _fields(branch, _BRANCH) if branch else [None] * len(_BRANCH)
                    threshold = subjects[run].threshold_for(scored.kind) if run in subjects else None
                    yield [*row, *[condition] * (not clean), threshold]


def _sample_rows(evaluations: Sequence[Evaluation]) -> Iterator[list[object]]:
    for it in evaluations:
        for run, scores in it.scores.items():
            for video in it.scored(run):
                start = [it.selection.key, run, it.selection.listing.name, video.path, video.label]
                for is_still, *rest in scores[None][video.path].samples.tolist():
                    yield [*start, "still" if is_still else "clip", *rest]


def _unscored_rows(evaluations: Sequence[Evaluation]) -> Iterator[list[object]]:
    """The last cell names a file of scores where only that file lacks the video."""
    for it in evaluations:
        for video in it.unscored.values():
            yield [it.selection.key, *_fields(video.entry, _ENTRY), video.reason, video.seen_as, None]
        for file in it.files:
            for entry in it.lacking(file):
                if entry.path not in it.unscored:
                    yield [it.selection.key, *_fields(entry, _ENTRY), NOT_IN_FILE, None, file.name]


def _figure_rows(report: Report) -> Iterator[list[object]]:
    for key, split in report.splits.items():
        for run, whole in split.runs.items():
            parts: list[tuple[str | None, str | None, Figures]] = [(None, None, whole)]
            parts += [(method, None, figures) for method, figures in whole.methods.items()]
            parts += [(None, condition, figures) for condition, figures in whole.robustness.items()]
            for method, condition, it in parts:
                figures = [
                    *_fields(it, _FIGURES),
                    *(it.auc_ci or (None, None)),
                    *_fields(it, _AFTER_INTERVAL),
                ]
                yield [key, run, method, condition, *figures]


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
