"""The commands: options in, one call, output. Imports wait until one runs, so that help is instant."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_args

import click

from detector.models import MODELS
from pipeline.errors import DfpipeError
from pipeline.settings import Crop, Device, Faces, Residual, Split


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of the work

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on it
        except (DfpipeError, OSError) as error:
            from pipeline.console import printable

            raise click.ClickException(printable(error)) from None


def choice(*names: str, of: object, **settings: Any) -> Callable[[Any], Any]:
    return click.option(*names, type=click.Choice(get_args(of), case_sensitive=False), **settings)


def flag(*names: str, help: str) -> Callable[[Any], Any]:
    return click.option(*names, is_flag=True, help=help)


def rate(text: str) -> float:
    with suppress(ValueError):
        if 1e-6 <= (value := float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)) < 1:
            return value
    raise ValueError(f"{text!r} is no rate between 0.000001 and 1: write it as 0.05 or 5%.")


store_option = click.option("--store", default="store.zarr", metavar="STORE", help="The store to read.")
device_option = choice("--device", of=Device, default="auto", help="auto takes a GPU where there is one.")
compression_option = click.option(
    "--compression", multiple=True, metavar="NAME", help="raw, c23 or c40; repeatable.  [default: c23]"
)
root_option = click.option(
    "--root", metavar="DIR", help="The download, or a folder above it.  [default: $DFPIPE_DATA, ./data]"
)
run_option = click.option("--run", metavar="RUN", help="[default: the newest in runs/]")
false_alarms_option = click.option(
    "--false-alarms",
    type=rate,
    metavar="RATE",
    help="The share of genuine videos that may be flagged, as 0.01 or 1%.  [default: 5%, or as calibrated]",
)
json_option = flag("--json", "as_json", help="Print JSON.")


@click.group(cls=Commands, context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dfpipe")
def main() -> None:
    """Find forged faces in video by how single pixels flicker over time."""


@main.command()
@click.option(
    "--dataset", required=True, help="A known name (ff++, celebdf, ...), a CSV, a manifest or a folder."
)
@click.option("--out", default="store.zarr", metavar="STORE", help="The store to make or add to.")
@root_option
@choice("--split", of=Split, multiple=True, help="Repeatable.  [default: all]")
@compression_option
@click.option(
    "--max-clips",
    type=click.IntRange(0),
    help="Keep each face's first N clips; 0 is all.  [default: 8, and the protocol's for test videos]",
)
@click.option("--perturb", multiple=True, metavar="NAME:LEVEL", help="Such as noise:3, or all; repeatable.")
@choice("--crop", of=Crop, help="[default: the store's, or aligned]")
@choice("--residual", of=Residual, help="[default: the store's, or wrapped]")
@choice("--faces", of=Faces, help="cascade needs no download.  [default: the store's, or insightface]")
@flag("--masks", help="Add where each fake differs from its original, for training LTTD.")
@click.option("--workers", type=click.IntRange(0), help="0 works in this process.  [default: one a core]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@device_option
@flag("--dry-run", help="Print the plan and its disk space, and change nothing.")
def extract(**options: Any) -> None:
    """Cache a data set's face clips and their spectra."""
    import dfpipe
    from pipeline.summary import show_extraction

    extraction = dfpipe.extract(**options)
    show_extraction(extraction, dry_run=options["dry_run"])
    if not options["dry_run"] and not any(video.num_clips for video in extraction.videos):
        raise click.ClickException("No video gave a clip, for the reasons above.")


@main.command()
@store_option
@json_option
@flag("--verify", help="Read every byte, and mark damaged videos to be extracted again.")
@click.option("--sheet", metavar="FILE.png", help="Draw crops and their spectra.")
def info(as_json: bool, **options: Any) -> None:
    """List what a store holds."""
    import dfpipe

    result = dfpipe.info(**options)
    if as_json:
        click.echo(json.dumps(result.as_dict()))
    else:
        result.show()
    if result.damaged:
        raise click.ClickException(f"{len(result.damaged)} damaged: `dfpipe extract` will do them again.")
    if result.restored:
        raise click.ClickException("Some files were damaged, and have been restored: check the disk.")


@main.command()
@store_option
@click.option(
    "--model",
    type=click.Choice(list(MODELS), case_sensitive=False),
    help="[default: pwtf on a GPU, spectral on a CPU]",
)
@click.option("--dataset", multiple=True, metavar="NAME", help="Repeatable.  [default: ff++, or else all]")
@click.option("--method", multiple=True, metavar="NAME", help="A forgery method; repeatable.  [default: all]")
@compression_option
@click.option("--out", metavar="RUN", help="The run's folder.  [default: runs/<name>]")
@click.option("--size", type=click.Choice(["paper", "tiny"], case_sensitive=False), default="paper")
@click.option("--epochs", type=click.IntRange(1), help="[default: the model's]")
@click.option("--seed", type=click.IntRange(0), default=0)
@flag("--resume", help="Go on from the last checkpoint, or start if there is none.")
@click.option("--init", metavar="RUN", help="Start from this run's weights.")
@click.option("--config", metavar="FILE.toml", help="Changes to the model's settings.")
@click.option("--pretrained/--no-pretrained", default=True, help="Start from ImageNet weights.")
@flag("--overwrite", help="Replace the run that is in --out.")
@device_option
def train(**options: Any) -> None:
    """Train a detector on a store."""
    import dfpipe
    from pipeline.console import printable

    click.echo(printable(dfpipe.train(**options).path))


@main.command("import-weights")
@click.argument("file", metavar="FILE.pth")
@click.option("--out", required=True, metavar="RUN", help="The run to make.")
@flag("--overwrite", help="Replace the run that is in --out.")
def import_weights(**options: Any) -> None:
    """Make a run of the authors' PwTF or FTCN checkpoint."""
    import dfpipe
    from pipeline.console import printable

    click.echo(printable(dfpipe.import_weights(**options).path))


@main.command()
@click.option(
    "--split",
    multiple=True,
    metavar="NAME[:PART]",
    help="A data set's test videos, or its :val, :train or :all; repeatable.  [default: the run's own]",
)
@click.option("--run", multiple=True, metavar="RUN", help="Repeatable.  [default: the newest in runs/]")
@click.option("--store", metavar="STORE", help="[default: the run's]")
@click.option("--out", metavar="DIR", help="[default: RUN/report]")
@compression_option
@click.option("--videos", metavar="FILE", help="Score only these names, one a line.")
@root_option
@false_alarms_option
@click.option("--shuffled/--no-shuffled", default=True, help="Score again with each clip's frames shuffled.")
@device_option
def report(**options: Any) -> None:
    """Score runs on test protocols."""
    import dfpipe
    from detector.report.terminal import show_report

    result = dfpipe.report(**options)
    show_report(result)
    if not any(split["videos"] for split in result.metrics.values()):
        raise click.ClickException(
            f"No video of {', '.join(result.metrics)} was scored: {result.page.with_name('unscored.csv')} "
            "says why."
        )


@main.command()
@click.argument("videos", nargs=-1, required=True, metavar="VIDEO...")
@run_option
@json_option
@click.option("--out", metavar="DIR", help="Write a page for each video.")
@false_alarms_option
@click.option("--max-clips", type=click.IntRange(0), default=0, help="Spread N clips over a video; 0 is all.")
@device_option
def scan(as_json: bool, **options: Any) -> None:
    """Judge video files, or folders of them."""
    import dfpipe
    from detector.scan.terminal import show_json, show_scans

    (show_json if as_json else show_scans)(dfpipe.iter_scan(**options))


@main.command()
@click.argument("videos", nargs=-1, required=True, metavar="GENUINE_VIDEOS...")
@run_option
@false_alarms_option
@device_option
def calibrate(**options: Any) -> None:
    """Set a run's threshold on your own genuine videos."""
    import dfpipe
    from pipeline.console import printable

    click.echo(printable(dfpipe.calibrate(**options).describe()))


@main.command()
@click.option("--out", default="dfpipe-demo", metavar="DIR", help="Where everything goes.")
def demo(**options: Any) -> None:
    """Extract, train and report on synthetic videos."""
    import dfpipe
    from detector.report.terminal import show_report

    show_report(dfpipe.demo(**options))
