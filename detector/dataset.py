"""The cached clips as a torch Dataset, for users' own models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from torch.utils.data import Dataset

from detector.inference import to_tensor
from detector.training.selection import DEFAULT_COMPRESSION, select_videos
from pipeline.catalogue.files import some
from pipeline.errors import DfpipeError
from pipeline.extraction.refresh import Catalogue
from pipeline.records import Video
from pipeline.settings import Split
from pipeline.store.reader import Store, open_store

Array = Literal["frames", "spectrum"]


class ClipDataset(Dataset[dict[str, Any]]):
    """One item a clip: its arrays, `label` (1.0 for a fake), `video` (the id) and `track`.

    `train` and `val` are the videos that `dfpipe train` would take, with any that leak left out, and `train`
    has only their main faces. `videos` lists them, and for `test` also those that gave no clip.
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
        self._store, dataset = _up_to_date(store.path if isinstance(store, Store) else store, dataset)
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


def _up_to_date(path: str | Path, dataset: str) -> tuple[Store, str]:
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
            f"{some(changed)} in {stored.root} changed after extraction: run `dfpipe extract` again."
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
