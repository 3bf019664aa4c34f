"""One fake's masks into its folder, on a worker. Only the reasons for missing ones go back."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import DamagedStoreError, Setback, VideoError
from pipeline.extraction.work import Work
from pipeline.store import documents, pixels
from pipeline.store.arrays import MASK, ArrayWriter


@dataclass(frozen=True, slots=True)
class MaskJob:
    path: str  # within the data set
    clips: pixels.StoredVideo
    original: dict[str, Any]  # its "path", and what tells whether it has changed since
    perturbed: bool
    bounces: bool


def add_masks(work: Work, job: MaskJob) -> Iterator[list[str | None]]:
    from pipeline.masks import make_masks  # a run with nothing to do loads no decoder

    try:
        # Another data set may have made the folder longer than this one's row says.
        folder, outcome = job.clips.read(lambda folder: (folder, pixels.read_outcome(folder)))
        work.stage.remove(folder / MASK.name)  # first, so that no failure leaves those of another original
        masks = make_masks(
            job.clips.clips(outcome.num_clips),
            work.root / job.path,
            work.root / job.original["path"],
            perturbed=job.perturbed,
            bounces=job.bounces,
        )
    except DamagedStoreError:
        raise Setback("its clips are damaged: run `dfpipe info --verify`, then extract again") from None
    except VideoError:
        raise Setback("the file changed after its clips were extracted") from None
    gaps = [mask if isinstance(mask, str) else None for mask in masks]
    with work.stage.draft() as draft:
        _write(draft, masks, {"original": job.original, "gaps": gaps})
        try:  # not `publish`, which would bring back a folder that has just been replaced
            (draft / MASK.name).rename(folder / MASK.name)
        except OSError as error:
            if not folder.is_dir():
                raise Setback("another command replaced its clips") from error
            if not (folder / MASK.name).is_dir():
                raise
    yield gaps


def _write(draft: Path, masks: list[np.ndarray | str], attributes: dict[str, Any]) -> None:
    """A clip with no mask is NaN. With none at all the array is empty, and only saves trying again."""
    if all(attributes["gaps"]):
        (draft / MASK.name).mkdir()
        (draft / MASK.name / documents.NAME).write_bytes(documents.seal(attributes, MASK.metadata(0)))
        return
    writer = ArrayWriter(MASK, draft)
    for mask in masks:
        writer.append(np.full(MASK.shape, np.nan, MASK.dtype) if isinstance(mask, str) else mask)
    writer.close(**attributes)
