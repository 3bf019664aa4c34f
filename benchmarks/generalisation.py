"""How a detector's scores and verdicts hold on collections that it was not trained on.

    python benchmarks/generalisation.py TABLE --run RUN --collection NAME... --work DIR

TABLE is the CSV that recipes/builtin.py writes. The test videos of those collections are scanned as they are,
and again after a platform's re-encoding, which needs `ffmpeg`. Stopped at any point, the same command goes
on.
"""

import csv
import hashlib
import json
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import numpy as np

import dfpipe
from dfpipe.detector.metrics import auc, interval, resampled_aucs
from dfpipe.detector.runs import Run, open_run

PLATFORM = ["-vf", "scale=576:-2,pad=576:max(ih\\,1024):0:(oh-ih)/2", "-crf", "30", "-pix_fmt", "yuv420p"]

Row = dict[str, Any]


def reencoded(path: Path, work: Path) -> Path:
    copy = work / f"{hashlib.sha256(bytes(path)).hexdigest()[:16]}.mp4"
    if not copy.exists():
        partial = work / "partial.mp4"
        subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", path, "-an", *PLATFORM, partial], check=True)
        partial.rename(copy)
    return copy


def scanned(run: Run, rows: Sequence[Row], paths: Sequence[Path], kept: Path) -> list[Row]:
    """Each row with its scan's record. Those are kept in a file, one a line."""
    done = [json.loads(line) for line in kept.read_text().splitlines()] if kept.exists() else []
    results = {it["path"]: it for it in done}
    if missing := [path for path in paths if str(path) not in results]:
        with kept.open("a") as file:
            for result in dfpipe.iter_scan(missing, run=run):
                results[result.path] = asdict(result)
                print(json.dumps(results[result.path]), file=file, flush=True)
    return [results[str(path)] | row for row, path in zip(rows, paths, strict=True)]


def verdicts(rows: Sequence[Row], label: str) -> str:
    counts = Counter(row["verdict"] for row in rows if row["label"] == label)
    return f"{counts['likely_fake']} and {counts['inconclusive']} of {counts.total()}"


def show(condition: str, rows: Sequence[Row], collections: Sequence[str]) -> None:
    random, aucs, draws = np.random.default_rng(0), [], []

    def line(name: str, members: Sequence[Row], value: float, sample: np.ndarray) -> None:
        low, high = interval(sample)
        scored = sum(row["score"] is not None for row in members)
        cells = [condition, name, f"{scored} of {len(members)}", f"{value:.2f} ({low:.2f} to {high:.2f})"]
        print("|", " | ".join([*cells, verdicts(members, "real"), verdicts(members, "fake")]), "|")

    for name in collections:
        members = [row for row in rows if row["collection"] == name]
        scored = [row for row in members if row["score"] is not None]
        fake, scores = [row["label"] == "fake" for row in scored], [row["score"] for row in scored]
        aucs.append(auc(fake, scores))
        draws.append(random.choice(resampled_aucs(fake, scores, [row["group"] for row in scored]), 2000))
        line(name, members, aucs[-1], draws[-1])
    line("mean", rows, float(np.mean(aucs)), np.mean(draws, axis=0))


@click.command(help=__doc__)
@click.argument("table", type=click.Path(exists=True, path_type=Path))
@click.option("--run", required=True, help="A run that has seen none of the collections.")
@click.option("--collection", "collections", multiple=True, required=True, help="Repeatable.")
@click.option("--work", type=click.Path(path_type=Path), required=True, help="For the copies and the scores.")
def main(table: Path, run: str, collections: Sequence[str], work: Path) -> None:
    with table.open(encoding="utf-8") as file:
        rows = [
            it for it in csv.DictReader(file) if it["collection"] in collections and it["split"] == "test"
        ]
    work.mkdir(parents=True, exist_ok=True)
    detector, paths = open_run(run), [Path(row["path"]) for row in rows]
    kept = work / f"scans-{detector.weights_sha256[:12]}.jsonl"
    clean = scanned(detector, rows, paths, kept)
    shared = scanned(detector, rows, [reencoded(path, work) for path in paths], kept)
    print("Verdicts are counted as `likely_fake` and `inconclusive`.\n")
    print(
        "| videos | collection | scored | AUC (95 % interval) | genuine | fakes |\n|---|---|---|---|---|---|"
    )
    show("as they are", clean, collections)
    show("re-encoded", shared, collections)


if __name__ == "__main__":
    main()
