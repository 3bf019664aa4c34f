"""The command line. Each command calls one function of `dfpipe.api`, and shows its result.

The options come from `dfpipe.options`. Other imports wait until a command runs, so that help is instant.
"""

import atexit
import gc
import io
import json
import sys
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from typing import Any

import click

from dfpipe import api, options
from dfpipe.errors import DfpipeError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of the work

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on it
        except (DfpipeError, OSError) as error:
            from dfpipe.detector.model_code import is_from_users_code
            from dfpipe.terminal import printable

            if isinstance(error, OSError) and is_from_users_code(error):
                raise
            raise click.ClickException(printable(error)) from None


@click.group(cls=_Commands, context_settings={"show_default": True, "help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dfpipe")
def main() -> None:
    """Find forged faces in video by how single pixels flicker over time."""
    # Imports and large stores make many lasting objects, which the collector would walk again and again.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)  # its last walks, through all of torch, would add half a second
    # A terminal without UTF-8 lacks ± and many file names' letters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _command(declared: type[options.Options]) -> Callable[[Callable[..., None]], click.Command]:
    parameters = [_parameter(it) for it in fields(declared) if it.metadata["flags"] is not None]
    return lambda function: main.command(function.__name__.replace("_", "-"), params=parameters)(function)


def _parameter(declared: Field[Any]) -> click.Parameter:
    name, default, settings = declared.name.replace("_", "-"), declared.default, dict(declared.metadata)
    if (flags := settings.pop("flags")) == "argument":
        del settings["help"]
        return click.Argument(
            [name], nargs=-1 if settings["metavar"].endswith("...") else 1, required=True, **settings
        )
    if default is MISSING:
        return click.Option([f"--{name}"], required=True, **settings)
    if default == ():
        settings["help"] += " Repeatable."
        return click.Option([f"--{name}"], multiple=True, **settings)
    flag = f"--{name}/--no-{name}" if default is True or flags == "both" else f"--{name}"
    return click.Option([flag], default=default, is_flag=isinstance(default, bool) or None, **settings)


def _echo(text: object) -> None:
    from dfpipe.terminal import printable

    click.echo(printable(text))


_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@_command(options.ExtractOptions)
def extract(**given: Any) -> None:
    """Cache a data set's face clips and their spectra."""
    extraction = api.extract(**given)
    from dfpipe.pipeline.store.summary import show_extraction  # not sooner, or the first worker starts late

    show_extraction(extraction, dry_run=given["dry_run"])
    if not given["dry_run"] and not any(video.num_clips or video.num_stills for video in extraction.videos):
        raise click.ClickException("No video gave a clip or a still, for the reasons above.")


@_command(options.InfoOptions)
@_json_option
def info(as_json: bool, **given: Any) -> None:
    """List what a store holds."""
    result = api.info(**given)
    if as_json:
        click.echo(json.dumps(result.as_dict()))
    else:
        result.show()
    if result.damaged:
        raise click.ClickException(f"{len(result.damaged)} damaged: `dfpipe extract` will do them again.")
    if result.restored:
        raise click.ClickException("Some files were damaged, and have been restored: check the disk.")


@_command(options.RemoveOptions)
def remove(**given: Any) -> None:
    """Take a data set, or its perturbed copies, out of a store."""
    _echo(api.remove(**given).describe())


@_command(options.TrainOptions)
def train(**given: Any) -> None:
    """Train a detector on a store."""
    _echo(api.train(**given).path)


@_command(options.ImportWeightsOptions)
def import_weights(**given: Any) -> None:
    """Make a run of the authors' PwTF, FTCN or GenD checkpoint."""
    _echo(api.import_weights(**given).path)


@_command(options.ReportOptions)
def report(**given: Any) -> None:
    """Score runs on test protocols."""
    from dfpipe.detector.report.terminal import show_report

    show_report(result := api.report(**given))
    if not any(split.videos for split in result.splits.values()):
        unscored = result.page.with_name("unscored.csv")
        raise DfpipeError(f"No video of {', '.join(result.splits)} was scored: {unscored} says why.")


@_command(options.ScanOptions)
@_json_option
def scan(as_json: bool, **given: Any) -> None:
    """Judge video files, or folders of them."""
    from dfpipe.detector.scan.terminal import show_json, show_scans

    (show_json if as_json else show_scans)(api.iter_scan(**given))


@_command(options.CalibrateOptions)
def calibrate(**given: Any) -> None:
    """Set a run's threshold on your own genuine videos."""
    _echo(api.calibrate(**given).describe())


@_command(options.DemoOptions)
def demo(**given: Any) -> None:
    """Extract, train and report on synthetic videos."""
    from dfpipe.detector.report.terminal import show_report

    show_report(api.demo(**given))
