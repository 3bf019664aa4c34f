"""The public functions. Each takes its command's options as keywords, and hands them on."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from dfpipe import options

if TYPE_CHECKING:
    from dfpipe.detector.inference import Detector
    from dfpipe.detector.report.results import Report
    from dfpipe.detector.runs import Run
    from dfpipe.detector.scan.results import ScanResult
    from dfpipe.detector.threshold import Calibration
    from dfpipe.files import PathLike
    from dfpipe.pipeline.extraction.run import Extraction
    from dfpipe.pipeline.store.remove import Removal
    from dfpipe.pipeline.store.summary import StoreInfo
    from dfpipe.records import Device

Keywords = ParamSpec("Keywords")
Result = TypeVar("Result")


def _takes(
    declared: Callable[Keywords, options.Options],
) -> Callable[[Callable[[Any], Result]], Callable[Keywords, Result]]:
    """Gives a function the signature of an options class, and adds each option to its docstring."""

    def decorate(function: Callable[[Any], Result]) -> Callable[Keywords, Result]:
        @wraps(function)
        def call(*args: Keywords.args, **kwargs: Keywords.kwargs) -> Result:
            return function(declared(*args, **kwargs))

        lines = [
            f"{it.name}: {it.metadata['help']}{' One value, or a list.' * (it.default == ())}"
            for it in fields(declared)  # type: ignore[arg-type]
        ]
        arguments = "\n".join(
            textwrap.fill(it, 100, initial_indent=" " * 4, subsequent_indent=" " * 8) for it in lines
        )
        call.__doc__ = (inspect.getdoc(function) or "").replace("Returns:", f"Args:\n{arguments}\n\nReturns:")
        signature = inspect.signature(declared).replace(return_annotation=function.__annotations__["return"])
        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


@_takes(options.ExtractOptions)
def extract(given: options.ExtractOptions) -> Extraction:
    """Add a data set's face clips and spectra to a store, doing only what is missing.

    Returns:
        A record whose `videos` are the requested videos as the store now has them, with their statuses.

    Raises:
        DfpipeError: The data set is not found, the store has other settings, or the work will not fit on
            the disk. A single video that fails raises nothing: its status says so.
    """
    from dfpipe.commands.extract import extract

    return extract(given)


@_takes(options.InfoOptions)
def info(given: options.InfoOptions) -> StoreInfo:
    """List what a store holds, and check it if asked.

    Returns:
        A record with the store's `settings` and `videos`, and the `damaged` ones that `verify` found.

    Raises:
        DfpipeError: There is no store at that path, or the sheet would overwrite a file of yours.
    """
    from dfpipe.pipeline.store.summary import describe_store

    return describe_store(given)


@_takes(options.RemoveOptions)
def remove(given: options.RemoveOptions) -> Removal:
    """Take a data set, or its perturbed copies, out of a store. It asks first, unless `yes` is given.

    Pixels that another data set in the store uses stay, and your own video files are never touched.

    Returns:
        A record with `num_videos`, the `num_bytes` freed, and `is_done`, which is false if you said no.

    Raises:
        DfpipeError: The store has no such videos, another command is extracting them, or the question
            got no answer.
    """
    from dfpipe.pipeline.store.remove import remove

    return remove(given)


@_takes(options.TrainOptions)
def train(given: options.TrainOptions) -> Run:
    """Train a detector, choosing its checkpoint and its threshold on the validation videos.

    Returns:
        The finished run. Its `path` is its folder, and it serves wherever a run is asked for.

    Raises:
        DfpipeError: The store lacks usable videos, a setting is wrong, the output folder is taken, or
            training was stopped or diverged.
    """
    from dfpipe.commands.train import train

    return train(given)


@_takes(options.ImportWeightsOptions)
def import_weights(given: options.ImportWeightsOptions) -> Run:
    """Make a run of the authors' PwTF, FTCN or GenD checkpoint. No code in the file is run.

    Returns:
        The new run. It has no threshold until you `calibrate` it.

    Raises:
        DfpipeError: The file is not such a checkpoint, or the output folder is taken.
    """
    from dfpipe.detector.import_weights import import_weights

    return import_weights(given)


def load_detector(
    run: Run | PathLike, *, device: Device = "auto", model: str | type | None = None
) -> Detector:
    """Load a run's network in its fast form, to score arrays of your own.

    Args:
        run: The run or its folder, or "gend" or "builtin".
        device: "cpu", "cuda", or "auto", which takes a GPU where there is one.
        model: For a run of your own model, its class or "FILE.py:Class".

    Returns:
        A detector. Its `logits(frames, spectra)` and `still_logits(images)` give logits of P(fake).

    Raises:
        DfpipeError: The folder is not a finished run, its files were altered, or there is no such device.
    """
    from dfpipe.detector.inference import load_detector

    return load_detector(run, device=device, model=model)


@_takes(options.ReportOptions)
def report(given: options.ReportOptions) -> Report:
    """Score runs on test protocols, first extracting the videos that the store lacks.

    Returns:
        A record with the `page` that was written and the `metrics`, as they are in metrics.json.

    Raises:
        DfpipeError: A run or a data set is not found, or the report would overwrite a file of yours.
    """
    from dfpipe.commands.report import report

    return report(given)


@_takes(options.ScanOptions)
def scan(given: options.ScanOptions) -> list[ScanResult]:
    """Judge video files, or folders of them.

    Returns:
        A result for each video, with the fields of `scan --json`.

    Raises:
        DfpipeError: There is no video or no usable run. A bad file raises nothing: it is `cannot_assess`.
    """
    return list(iter_scan(**vars(given)))


@_takes(options.ScanOptions)
def iter_scan(given: options.ScanOptions) -> Iterator[ScanResult]:
    """Judge videos as `scan` does, giving each result as soon as it is known.

    Returns:
        An iterator over the results.

    Raises:
        DfpipeError: There is no video or no usable run.
    """
    from dfpipe.commands.scan import scan

    return scan(given)


@_takes(options.CalibrateOptions)
def calibrate(given: options.CalibrateOptions) -> Calibration:
    """Set a run's threshold again, from videos that are known to be genuine.

    Returns:
        The new calibration. Its `describe()` says which false-alarm rate it supports.

    Raises:
        DfpipeError: A video is known to be fake, or none can be used. The old threshold then stays.
    """
    from dfpipe.commands.scan import calibrate

    return calibrate(given)


@_takes(options.DemoOptions)
def demo(given: options.DemoOptions) -> Report:
    """Extract, train and report on synthetic videos that are made on the spot. It downloads nothing.

    Returns:
        The report.

    Raises:
        DfpipeError: The demo would overwrite a file of yours.
    """
    from dfpipe.commands.demo import demo

    return demo(given)
