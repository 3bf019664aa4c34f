"""The cached clips as a torch Dataset, for users' own models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from torch.utils.data import Dataset

from dfpipe.detector.data.selection import select_videos
from dfpipe.detector.inference import to_tensor
from dfpipe.detector.scoring import nearest_still
from dfpipe.errors import DfpipeError
from dfpipe.pipeline.extraction.refresh import Catalogue
from dfpipe.pipeline.faces.people import is_fit
from dfpipe.pipeline.store.reader import Store, open_store
from dfpipe.records import DEFAULT_COMPRESSION, Clip, Split, Still, Video
from dfpipe.terminal import abbreviate, say

Array = Literal["frames", "spectrum", "stills"]
_PARTS = (*get_args(Split), "all")


class ClipDataset(Dataset[dict[str, Any]]):
    """A store's clips or stills as a torch Dataset, for training loops of your own.

    An item has the chosen arrays, `label` (1.0 for a fake, and NaN where it is not known), `video` (its id),
    `group`, `track` and `start_frame`. With `arrays=["stills"]` an item is a still. Otherwise it is a clip,
    and its "stills" is the one nearest to its middle. The attribute `videos` lists the videos, and for "test"
    and "all" it includes those that gave no item.

    Args:
        store: The store, or its folder.
        dataset: The data set's name, as `info` shows it.
        split: "train" and "val" are the videos that `dfpipe train` would take, so none shares footage with a
            test video, and "train" has only main faces. "test" is the test videos, and "all" is every video.
        compression: Default: c23, where the data set has several.
        arrays: Which of "frames" (uint8), "spectrum" (float32) and "stills" (uint8) to read.

    Raises:
        DfpipeError: The store has no such videos, or their files have changed since they were extracted.
    """

    def __init__(
        self,
        store: Store | str | Path,
        *,
        dataset: str,
        split: Split | Literal["all"] = "train",
        compression: str | None = None,
        arrays: Sequence[Array] = ("frames", "spectrum"),
    ) -> None:
        if split not in _PARTS:
            raise DfpipeError(f"split must be one of {', '.join(_PARTS)}, not {split!r}.")
        if not set(arrays) <= set(get_args(Array)):
            raise DfpipeError(f"arrays must be a list of 'frames', 'spectrum' and 'stills', not {arrays!r}.")
        self._store, dataset = _up_to_date(store, dataset)
        self._arrays: Sequence[str] = arrays
        self._main_only = split == "train"
        self.videos = _videos(self._store, dataset, split, compression, arrays)
        # Places and not Clips, which would take gigabytes for a whole data set.
        self._places = [(video, place) for video in self.videos for place in range(len(self._samples(video)))]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> dict[str, Any]:
        video, place = self._places[index]
        sample = self._samples(video)[place]
        arrays = {name: sample.arrays[name] for name in self._arrays if name in sample.arrays}
        if isinstance(sample, Clip) and "stills" in self._arrays:
            arrays["stills"] = nearest_still(
                sample, (it for it in self._store.stills(video) if it.track == sample.track)
            ).image
        return {
            **{name: to_tensor(array, torch.device("cpu")) for name, array in arrays.items()},
            "label": torch.tensor(float(video.label == "fake") if video.label else torch.nan),
            "video": video.id,
            "group": video.group,
            "track": sample.track,
            "start_frame": sample.start_frame if isinstance(sample, Clip) else sample.frame,
        }

    def _samples(self, video: Video) -> Sequence[Clip | Still]:
        """Those of the faces that count, as in `train` and `report`."""
        store, needs_stills = self._store, "stills" in self._arrays
        if not (video.num_stills if needs_stills else video.num_clips):
            return []
        samples: Sequence[Clip | Still] = (
            store.stills(video) if list(self._arrays) == ["stills"] else store.clips(video)
        )
        people = [person for person in store.people(video) if not person.reason][
            : 1 if self._main_only else None
        ]
        tracks = {track for person in people for track in person.tracks}
        if needs_stills:
            tracks &= {still.track for still in store.stills(video)}
        return [sample for sample in samples if sample.track in tracks and is_fit(sample)]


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


def _videos(
    store: Store, dataset: str, split: str, compression: str | None, arrays: Sequence[str]
) -> list[Video]:
    stored = [video for video in store.videos(dataset) if not video.perturbation]
    old = [it.path for it in stored if split in ("all", it.split) and it.num_clips and not it.num_stills]
    if old and "stills" in arrays:
        say(
            f"{len(old)} videos ({abbreviate(old)}) have no stills, and give no item: `dfpipe extract` "
            "adds them."
        )
    if split in ("train", "val"):
        compressions = [compression] if compression else []
        # A loop of the user's own may make its own fakes, so genuine videos are enough.
        data = select_videos(
            store, datasets=[dataset], compressions=compressions, inputs=arrays, can_self_blend=True
        )
        return data.train if split == "train" else [video for video in data.val if not video.perturbation]
    found = {video.compression for video in stored}
    wanted = None, compression or (found.pop() if len(found) == 1 else DEFAULT_COMPRESSION)
    clean = [video for video in stored if video.compression in wanted]
    if videos := [video for video in clean if split == "all" or (video.split == "test" and video.label)]:
        return videos
    raise DfpipeError(
        f"{store.path} has no {'test ' * (split == 'test')}video of {dataset!r}: extract them, "
        f"or choose from {', '.join(store.listings())}."
    )
