"""report.html: the figures with their plots and the worst misses."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detector.pages.pictures import picture
from detector.pages.render import render
from detector.report import plots, published
from detector.report.evaluation import SHUFFLED, Evaluation, Subject
from pipeline.settings import CLIP_FRAMES
from pipeline.store.reader import Store

NUM_MISSES = 4  # of each class
LEVELS = range(1, 6)


def write_page(
    path: Path,
    evaluations: Sequence[Evaluation],
    store: Store,
    thresholds: Mapping[str, str],
    caveat: str | None,
) -> None:
    render(
        "report.html",
        path,
        splits=[_split(evaluation, store) for evaluation in evaluations],
        subjects=evaluations[0].subjects,
        thresholds=thresholds,
        settings=store.settings,
        published=published,
        caveat=caveat,
    )


def _split(evaluation: Evaluation, store: Store) -> dict[str, Any]:
    metrics, samples, subjects = evaluation.metrics, evaluation.samples, evaluation.subjects
    return {
        "key": evaluation.selection.key,
        "metrics": metrics,
        "has_published": published.has_figures(evaluation.selection),
        "roc": plots.roc_plot(samples.values()) if metrics["auc"] is not None else None,
        "histograms": {
            it.name: plots.histogram(samples[it.name], it.threshold)
            for it in subjects
            if samples[it.name].videos
        },
        "perturbations": dict(_perturbations(evaluation)),
        "shuffled": SHUFFLED in evaluation.conditions,
        "misses": {it.name: list(_misses(evaluation, it, store)) for it in subjects},
    }


def _perturbations(evaluation: Evaluation) -> Iterator[tuple[str, dict[str, Any]]]:
    metrics = evaluation.metrics
    names = dict.fromkeys(it.partition(":")[0] for it in evaluation.conditions if it != SHUFFLED)
    for name in names:
        rows: dict[str, dict[str, Any]] = {}
        for run, figures in metrics["runs"].items():
            levels = {level: figures["robustness"].get(f"{name}:{level}") for level in LEVELS}
            aucs = {level: it["auc"] for level, it in levels.items() if it and it["auc"] is not None}
            mean = float(np.mean([*aucs.values()])) if len(aucs) == len(LEVELS) else None
            rows[run] = {"levels": levels, "mean": mean, "curve": {0: figures["auc"], **aucs}}
        # Heavy noise hides some faces from the detector, so this asks what was tried, not what was scored.
        whole = all(evaluation.num_tried[f"{name}:{level}"] == metrics["found"] for level in LEVELS)
        compared = whole and metrics["published"] and metrics["dataset"] == "ff++"
        yield (
            name,
            {
                "rows": rows,
                "plot": plots.robustness_plot(row["curve"] for row in rows.values()),
                "published": published.PERTURBED.get(name, {}) if compared else {},
            },
        )


def _misses(evaluation: Evaluation, subject: Subject, store: Store) -> Iterator[dict[str, Any]]:
    """The lowest fakes and the highest reals, where they fall on the wrong side or among the other class."""
    sample = evaluation.samples[subject.name]
    scores, fake, threshold = sample.scores, sample.is_fake, subject.threshold
    highest_real, lowest_fake = scores[~fake].max(initial=-1), scores[fake].min(initial=2)
    wrong = np.where(fake, scores <= highest_real, scores >= lowest_fake)
    if threshold is not None:
        wrong |= (scores > threshold) != fake
    order = np.argsort(scores, kind="stable")
    fakes, reals = order[(wrong & fake)[order]], order[(wrong & ~fake)[order]][::-1]
    for index in [*fakes[:NUM_MISSES], *reals[:NUM_MISSES]]:
        video = sample.videos[index]
        scored = sample.scored[video.id]
        crop = picture(store.clips(video)[scored.telling_clip].frames[CLIP_FRAMES // 2])
        yield {"video": video, "score": scores[index], "branches": scored.branches, "crop": crop}
