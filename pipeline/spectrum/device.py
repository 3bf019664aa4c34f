"""Adds spectra to a video's clips, all of them with the one kernel that the command has chosen."""

import pkgutil
from collections.abc import Iterable, Iterator

import numpy as np

from dfpipe.devices import choose_device, is_out_of_memory
from dfpipe.errors import TransientError
from dfpipe.pipeline.spectrum.cpu import spectrum
from dfpipe.records import Clip, Device, Residual, Still

BATCH_CLIPS = 4


def start_gpu() -> None:
    """Loads torch and tries the GPU. A worker does so before its first job, since it takes many seconds."""
    choose_device("cuda")
    pkgutil.resolve_name("dfpipe.pipeline.spectrum.gpu")


def with_spectra(items: Iterable[Clip | Still], residual: Residual, device: Device) -> Iterator[Clip | Still]:
    """The items in their order, with a spectrum added to each clip."""
    name = choose_device(device)
    for batch in _batches(items, 1 if name == "cpu" else BATCH_CLIPS):
        clips = [item for item in batch if isinstance(item, Clip)]
        spectra = (
            _on_gpu([clip.frames for clip in clips], residual, name) if name != "cpu" and clips else None
        )
        for place, clip in enumerate(clips):
            values = spectrum(clip.frames, residual=residual) if spectra is None else spectra[place]
            clip.arrays = {**clip.arrays, "spectrum": values}
        yield from batch


def _batches(items: Iterable[Clip | Still], num_clips: int) -> Iterator[list[Clip | Still]]:
    """Stills wait only behind a clip, and never many of them."""
    batch: list[Clip | Still] = []
    for item in items:
        batch.append(item)
        if sum(isinstance(it, Clip) for it in batch) in (0, num_clips) or len(batch) > 8 * num_clips:
            yield batch
            batch = []
    yield batch


def _on_gpu(clips: list[np.ndarray], residual: Residual, gpu: str) -> np.ndarray:
    import torch

    from dfpipe.pipeline.spectrum.gpu import spectrum_torch

    try:
        return spectrum_torch(torch.from_numpy(np.stack(clips)).to(gpu), residual=residual).cpu().numpy()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        # The CPU's kernel rounds differently, so falling back to it would make the bytes a matter of luck.
        raise TransientError("the GPU's memory is full: use fewer --workers, or --device cpu") from None
