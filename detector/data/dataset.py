"""The cached clips as a torch Dataset, for users' own models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from torch.utils.data import Dataset

from dfpipe.detector.data.selection import select_videos
from dfpipe.detector.inference import to_tensor
from dfpipe.errors import DfpipeError
from dfpipe.pipeline.extraction.refresh import Catalogue
from dfpipe.pipeline.store.reader import Store, open_store
from dfpipe.records import DEFAULT_COMPRESSION, Split, Video
from dfpipe.terminal import abbreviate

Array = Literal["frames", "spectrum"]


class ClipDataset(Dataset[dict[str, Any]]):
    """A store's clips as a torch Dataset, for training loops of your own.

    An item has the chosen arrays, `label` (1.0 for a fake), `video` (its id) and `track`. The attribute
    `videos` lists the videos, and for `test` it includes those that gave no clip.

    Args:
        store: The store, or its folder.
        dataset: The data set's name, as `info` shows it.
        split: "train" and "val" are the videos that `dfpipe train` would take, so none shares footage with a
            test video, and "train" has only main faces. "test" is the test videos.
        compression: Default: c23, where the data set has several.
        arrays: Which of "frames" (uint8) and "spectrum" (float32) to read.

    Raises:
        DfpipeError: The store has no such videos, or their files have changed since they were extracted.
    """

    def __init__(
        self,
        store: Store | str | Path,
        *,
        dataset: str,
        split: Split = "train",
        compression: str | None = None,
        arrays: Sequence[Array] = ("frames", "spectrum"),
    ) -> None:
        if split not in get_args(Split):
            raise DfpipeError(f"split must be train, val or test, not {split!r}.")
        if not set(arrays) <= set(get_args(Array)):
            raise DfpipeError(f"arrays must be a list of 'frames' and 'spectrum', not {arrays!r}.")
        self._store, dataset = _up_to_date(store, dataset)
        self._arrays: Sequence[str] = arrays
        self.videos = _videos(self._store, dataset, split, compression)
        # Places and not Clips, which would take gigabytes for a whole data set.
        self._places: list[tuple[Video, int]] = []
        self._clips = self._store.main_clips if split == "train" else self._store.clips
        for video in self.videos:
            count = len(self._clips(video)) if split == "train" else video.num_clips
            self._places += [(video, place) for place in range(count)]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> dict[str, Any]:
        video, place = self._places[index]
        clip = self._clips(video)[place]
        arrays = {name: to_tensor(clip.arrays[name], torch.device("cpu")) for name in self._arrays}
        label = torch.tensor(video.label == "fake", dtype=torch.float32)
        return {**arrays, "label": label, "video": video.id, "track": clip.track}


def _up_to_date(path: Store | str | Path, dataset: str) -> tuple[Store, str]:
    """The store as the user's files now describe it, and the data set's name there."""
    catalogue = Catalogue(open_store(path).path)
    for listing in catalogue.current():
        catalogue.save(listing)
    if not (stored := catalogue.lookup(dataset)):
        return open_store(path), dataset
    changed = [
        key[1] for key in catalogue.changed_files(stored, stored.entries) if catalogue.rows[key].num_clips
    ]
    if changed:
        raise DfpipeError(
            f"{abbreviate(changed)} in {stored.root} changed after extraction: run `dfpipe extract` again."
        )
    return open_store(path), stored.name


def _videos(store: Store, dataset: str, split: Split, compression: str | None) -> list[Video]:
    if split != "test":
        selection = select_videos(
            store, datasets=[dataset], compressions=[compression] if compression else []
        )
        return selection.train if split == "train" else selection.val
    wanted = None, compression or DEFAULT_COMPRESSION
    tests = [video for video in store.videos(dataset) if video.split == "test" and not video.perturbation]
    if videos := [video for video in tests if video.label and video.compression in wanted]:
        return videos
    raise DfpipeError(
        f"{store.path} has no test video of {dataset!r}: extract them, "
        f"or choose from {', '.join(store.listings())}."
    )
