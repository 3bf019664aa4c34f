"""How `fused` and `spectral` do on data sets that they were not trained on.

    python benchmarks/generalisation.py --root DOWNLOADS --work FOLDER

Each of FF++, UADFV and DFDC is left out in turn: a model trains on the other two with its default recipe,
and scores the labelled videos of that one and of Celeb-DF. The left-out set's validation videos are kept
apart, since the recipe was chosen on them. Stopped at any point, the same command goes on.
"""

import json
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
from rich.console import Console
from rich.table import Table

import dfpipe
from dfpipe.detector.metrics import auc, interval, resampled_aucs, to_probabilities, video_score
from dfpipe.detector.threshold import load_calibration
from dfpipe.files import replace_file

POOL = ("ff++", "uadfv", "dfdc")
NEVER_TRAINED_ON = "celebdf"
DATASETS = (*POOL, NEVER_TRAINED_ON)
EVERY_SPLIT = ("train", "val", "test", None)  # some of Celeb-DF's videos are in none
# The clips that are scored of each face. Perturbed copies cost far more to extract.
CONDITIONS = {"clean": 4, "noise:3": 2, "compress:3": 2}


def extract(root, store):
    for dataset in DATASETS:
        for condition, clips in CONDITIONS.items():
            options = {} if condition == "clean" else {"perturb": condition, "max_clips": clips}
            dfpipe.extract(dataset, root=root, out=store, split=EVERY_SPLIT, **options)


def score_videos(detector, store, dataset, condition):
    rows = []
    for video in store.videos(dataset):
        if (
            video.label
            and video.compression in (None, "c23")
            and (video.perturbation or "clean") == condition
        ):
            faces = defaultdict(list)
            for clip in store.clips(video):
                faces[clip.track].append(clip)
            clips = [clip for face in faces.values() for clip in face[: CONDITIONS[condition]]]
            predictions, tracks = list(detector.predictions(clips)), [clip.track for clip in clips]
            scores = {
                key: video_score(tracks, to_probabilities([each[key] for each in predictions]))
                for key in (predictions[0] if clips else ())
            }
            tuned_on = dataset in POOL and video.split == "val"
            about = {"id": video.id, "fake": video.label == "fake", "group": video.group}
            rows.append(about | {"tuned_on": tuned_on, "scores": scores})
    return rows


def measure(store, work, model, seed, left_out):
    """Yields ((condition, data set), its rows, the run's threshold), training and scoring what is missing."""
    folder = work / "runs" / f"{model}-without-{left_out}-seed{seed}"
    trained_on = [name for name in POOL if name != left_out]
    run = dfpipe.train(store, model=model, dataset=trained_on, seed=seed, out=folder, resume=True)
    threshold, detector = load_calibration(folder).operating_point().threshold, None
    for condition in CONDITIONS:
        for dataset in (left_out, NEVER_TRAINED_ON):
            path = folder / f"scores-{run.weights_sha256[:8]}-{dataset}-{condition.replace(':', '')}.json"
            if not path.exists():
                detector = detector or dfpipe.load_detector(run)
                rows = score_videos(detector, store, dataset, condition)
                replace_file(path, json.dumps(rows))
            yield (condition, dataset), json.loads(path.read_text()), threshold


class Cell:
    """One model on one data set under one condition, as the mean over its runs."""

    def __init__(self, results, key="logit"):
        scored = [([row for row in rows if row["scores"]], threshold) for rows, threshold in results]
        self.coverage = f"{len(scored[0][0])}/{len(results[0][0])}"
        aucs, draws, flagged = [], [], {False: [], True: []}
        for rows, threshold in scored:
            fake, scores = [row["fake"] for row in rows], [row["scores"][key] for row in rows]
            aucs.append(auc(fake, scores))
            draws.append(resampled_aucs(fake, scores, [row["group"] for row in rows]))
            for is_fake, score in zip(fake, scores, strict=True):
                flagged[is_fake].append(score > threshold)
        self.auc, self.draws = np.mean(aucs), np.mean(draws, axis=0)
        self.false_alarms, self.detections = np.mean(flagged[False]), np.mean(flagged[True])


def mean_draws(cells):
    """Data sets are resampled apart. Every model gets the same draws, so that differences pair up."""
    random = np.random.default_rng(0)
    return np.mean([random.choice(cell.draws, 2000) for cell in cells], axis=0)


def show(results, models, seeds):
    for condition in CONDITIONS:
        columns = ["", *DATASETS, "mean AUC", "95 % interval", "each seed", "false alarms", "fakes flagged"]
        table, means = Table(*columns, title=condition), {}
        for model in models:
            by_set = [
                [it for seed in seeds for it in results[model, seed, condition, name]] for name in DATASETS
            ]
            for key in next(row["scores"] for row in by_set[0][0][0] if row["scores"]):
                cells = [Cell(each, key) for each in by_set]
                mean, draws = np.mean([cell.auc for cell in cells]), mean_draws(cells)
                row = [*(f"{cell.auc:.3f}" for cell in cells), f"{mean:.3f}", _span(draws)]
                if key != "logit":
                    table.add_row(f"  {key.removeprefix('logit_')} alone", *row)
                    continue
                means[model] = mean, draws
                each_seed = (
                    np.mean([Cell(results[model, seed, condition, name]).auc for name in DATASETS])
                    for seed in seeds
                )
                rates = np.mean([(cell.false_alarms, cell.detections) for cell in cells], axis=0)
                row += [" ".join(f"{value:.3f}" for value in each_seed), *(f"{rate:.0%}" for rate in rates)]
                table.add_row(model, *row)
        for model in models[1:]:
            gain, draws = (own - first for own, first in zip(means[model], means[models[0]], strict=True))
            table.add_row(f"{model} - {models[0]}", *[""] * len(DATASETS), f"{gain:+.3f}", _span(draws))
        table.add_row("videos scored", *(cell.coverage for cell in cells))
        Console(width=150).print(table)


def _span(draws):
    return "{:.2f} to {:.2f}".format(*interval(draws))


@click.command(help=__doc__)
@click.option("--root", help="The folder above the four downloads. Default: $DFPIPE_DATA.")
@click.option(
    "--work", type=click.Path(path_type=Path), required=True, help="For the store, runs and scores."
)
@click.option(
    "--model", "models", multiple=True, default=["spectral", "fused"], help="The first is the baseline."
)
@click.option("--seeds", type=click.IntRange(1), default=2)
@click.option("--with-validation", is_flag=True, help="Also count the videos that the recipe was chosen on.")
def main(root, work, models, seeds, with_validation):
    results = defaultdict(list)
    try:
        extract(root, work / "store.zarr")
        store = dfpipe.open_store(work / "store.zarr")
        for seed in range(seeds):
            for model in models:
                for left_out in POOL:
                    for cell, rows, threshold in measure(store, work, model, seed, left_out):
                        counted = [row for row in rows if with_validation or not row["tuned_on"]]
                        results[model, seed, *cell].append((counted, threshold))
    except dfpipe.DfpipeError as error:
        raise click.ClickException(str(error)) from error
    show(results, models, range(seeds))
    for log in sorted(work.glob("runs/*/log.jsonl")):
        seconds = sum(json.loads(line)["seconds"] for line in log.read_text().splitlines())
        click.echo(f"{log.parent.name}: {seconds / 60:.1f} minutes of training steps")


if __name__ == "__main__":
    main()
