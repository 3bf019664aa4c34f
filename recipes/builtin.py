"""Trains the builtin detector on the data sets that you name. docs/builtin.md has the shipped run's command.

It lists their videos in one CSV, extracts them as they are and re-encoded, and runs `dfpipe train` with
builtin.toml. Celeb-DF and FaceForensics++'s test ids only ever test. Stopped at any point, the same command
goes on.
"""

import csv
import hashlib
import os
import re
import shutil
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click

import dfpipe
from dfpipe.detector import runs
from dfpipe.detector.quality import REENCODINGS
from dfpipe.detector.threshold import load_calibration
from dfpipe.pipeline.catalogue.listing import list_dataset
from dfpipe.pipeline.catalogue.manifest import MANIFESTS

NAME = "builtin-data"
CONFIG = Path(__file__).with_suffix(".toml")
FFPP_TESTS = {f"ff++/{it}" for it in tomllib.loads((MANIFESTS / "ffpp.toml").read_text())["split"]["test"]}
VALIDATION_SHARE, LARGER_SHARE = 1 / 6, 0.45  # of a collection's groups
MAX_CLIPS = 4

Row = dict[str, str]


def listed(dataset: str, root: str | None) -> Iterator[Row]:
    """A collection is a known data set, or a top folder of a CSV's or a folder's videos."""
    listing = list_dataset(dataset, root=root)
    paths = {entry.path for entry in listing.entries}
    for entry in listing.entries:
        if entry.label and entry.compression in (None, "c23"):
            collection = entry.path.partition("/")[0] if Path(listing.source).is_absolute() else listing.name
            yield {
                "path": str(listing.root / entry.path),
                "label": entry.label,
                "method": entry.method or collection * (entry.label == "fake"),
                "original": str(listing.root / entry.original) if entry.original in paths else "",
                "group": re.sub(r".*\bffpp:", "ff++/", entry.group),
                "collection": collection,
            }


def with_splits(rows: Sequence[Row], left_out: Sequence[str], larger: Sequence[str]) -> list[Row]:
    """A group stays on one side. Those that validate are the first of their collection, by a hash."""
    groups: dict[str, set[str]] = defaultdict(set)
    home = {row["group"]: row["collection"] for row in reversed(rows)}
    tests = FFPP_TESTS | {it["group"] for it in rows if it["collection"].startswith(("celebdf", *left_out))}
    for group in home.keys() - tests:
        groups[home[group]].add(group)
    splits = dict.fromkeys(tests, "test")
    for collection, members in groups.items():
        ranked = sorted(members, key=lambda group: hashlib.sha256(group.encode()).digest())
        share = LARGER_SHARE if collection in larger else VALIDATION_SHARE
        splits |= dict.fromkeys(ranked[: round(share * len(ranked))], "val")
    return [row | {"split": splits.get(row["group"], "train")} for row in rows]


def prepare(work: Path, rows: Sequence[Row]) -> Path:
    work.mkdir(parents=True, exist_ok=True)
    with (table := work / f"{NAME}.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    store = dfpipe.extract(table, out=work / "store.zarr", max_clips=MAX_CLIPS).store
    for split, copies in ("train", tomllib.loads(CONFIG.read_text())["perturbations"]), ("val", REENCODINGS):
        dfpipe.extract(table, out=store, split=split, perturb=copies, max_clips=MAX_CLIPS)
    return store


def ship(run: runs.Run) -> None:
    """Copies the run into the package, without the folders that its videos came from.

    Groups lose the table's name, so that the leak guard knows them in anyone's own copy of a data set.
    """
    folder = Path(runs.__file__).parent / "ready" / "builtin"
    folder.mkdir(exist_ok=True)
    shutil.copy(run.weights_path, folder)
    above = os.path.commonpath([video.path for video in run.videos]) + "/"

    def short(text: str) -> str:
        return text.removeprefix(f"{NAME}/").removeprefix(above)

    calibration = load_calibration(run)
    assert calibration
    calibration.data = "its validation set"
    for it, unit in zip(calibration.videos, calibration.units, strict=True):
        it.name, it.group, it.source = short(it.name), short(it.group), str(calibration.units.index(unit))
    calibration.save(folder)
    videos = [replace(it, id=short(it.id), path=short(it.path), group=short(it.group)) for it in run.videos]
    runs.publish_run(replace(run, path=folder, store=None), videos)


@click.command(help=__doc__)
@click.option(
    "--dataset", "datasets", multiple=True, required=True, help="As `extract` takes it. Repeatable."
)
@click.option("--root", help="The folder above the downloads. Default: $DFPIPE_DATA.")
@click.option("--work", type=click.Path(path_type=Path), required=True, help="For the store and the runs.")
@click.option("--validate-more", multiple=True, help="A collection that gives more groups to validation.")
@click.option("--leave-out", multiple=True, help="A collection that only tests, to measure the recipe on it.")
@click.option("--ship", "ships", is_flag=True, help="Put the run in the place of the package's own.")
def main(
    datasets: Sequence[str],
    root: str | None,
    work: Path,
    validate_more: Sequence[str],
    leave_out: Sequence[str],
    ships: bool,
) -> None:
    try:
        rows = {row["path"]: row for dataset in reversed(datasets) for row in listed(dataset, root)}
        store = prepare(
            work, with_splits(sorted(rows.values(), key=lambda row: row["path"]), leave_out, validate_more)
        )
        out = work / "-".join(["builtin", *["without"] * bool(leave_out), *leave_out])
        run = dfpipe.train(store, model="builtin", config=CONFIG, out=out, resume=True)
    except dfpipe.DfpipeError as error:
        raise click.ClickException(str(error)) from error
    if ships:
        ship(run)


if __name__ == "__main__":
    main()
