"""Reading a store."""

from functools import cached_property
from pathlib import Path

from dfpipe.errors import DamagedStoreError, DfpipeError
from dfpipe.files import PathLike, local_path
from dfpipe.fingerprint import Fingerprint, TraceBuilder
from dfpipe.footage import Footage
from dfpipe.pipeline.faces.people import find_people, of_main_person
from dfpipe.pipeline.store import index, listings, root
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.records import Clip, Listing, Outcome, Person, Still, Video


def open_store(path: "Store | PathLike") -> "Store":
    """Open a store for reading.

    Args:
        path: The store's folder. A store that is already open is opened afresh.

    Returns:
        The store, whose `videos()`, `clips(video)` and `stills(video)` give its content.

    Raises:
        DfpipeError: There is no store there, or a newer release wrote it.
    """
    return Store(local_path(path.path if isinstance(path, Store) else path).absolute())


class Store:
    """The videos that a store held when first asked. Open it again to see what `extract` has added since."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings = root.read_settings(path)
        self._people: dict[tuple[str | None, int], list[Person]] = {}
        self._fingerprints: dict[str | None, Fingerprint] = {}

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r}, {self.settings})"

    def listings(self) -> dict[str, Listing]:
        """Each data set as it was last found, with the videos that are not extracted yet."""
        return self._listings

    def videos(self, dataset: str | None = None) -> list[Video]:
        """List the videos that have been through extraction, whatever came of it.

        Args:
            dataset: Only the videos of the data set of this name, as `info` shows it. Default: all.

        Returns:
            The videos, sorted by data set and path.

        Raises:
            DamagedStoreError: The store's catalogue or index is damaged.
        """
        return [video for video in self._videos if dataset in (None, video.dataset)]

    def clips(self, video: Video) -> list[Clip]:
        """List a video's clips. Their pixels are read only when they are used.

        Args:
            video: One of `videos()`.

        Returns:
            The clips of all its faces, in the order in which they end.

        Raises:
            DamagedStoreError: A file of the video is missing, cut off or altered.
        """
        _require_sound(video)
        return self._stored(video).clips(video.num_clips) if video.num_clips else []

    def stills(self, video: Video) -> list[Still]:
        """List a video's stills: about every 16th frame of each face. Their pixels are read only when used.

        Args:
            video: One of `videos()`.

        Returns:
            The stills of all its faces, in time order. A video from release 0.1.0 has none until `extract`
            has added them.

        Raises:
            DamagedStoreError: A file of the video is missing, cut off or altered.
        """
        _require_sound(video)
        return self._stored(video).stills(video.num_stills) if video.num_stills else []

    def people(self, video: Video) -> list[Person]:
        """List the people in a video. Each track of its clips and stills belongs to exactly one.

        Args:
            video: One of `videos()`.

        Returns:
            The people, with the main person first and those who do not count last.

        Raises:
            DamagedStoreError: A file of the video is missing, cut off or altered.
        """
        _require_sound(video)
        key = video.folder, video.num_stills
        if key not in self._people:  # format 1 kept none
            self._people[key] = self.outcome(video).people or find_people(self.clips(video))
        return self._people[key]

    def main_clips(self, video: Video) -> list[Clip]:
        """The clips that count, of the person whom the video's label is about. There may be none."""
        return of_main_person(self.clips(video), self.people(video))

    def main_stills(self, video: Video) -> list[Still]:
        """The stills that count, of the person whom the video's label is about. There may be none."""
        return of_main_person(self.stills(video), self.people(video))

    def outcome(self, video: Video) -> Outcome:
        if video.folder is None:
            return Outcome(video.status, video.reason)
        return self._stored(video).read(stored_videos.read_outcome)

    def footage(self, video: Video) -> Footage:
        """What tells whether it shows the same footage as another video."""
        has_face = video.num_clips or video.num_stills
        return Footage(video.group, video.sha256, self.fingerprint(video) if has_face else None)

    def fingerprint(self, video: Video) -> Fingerprint:
        """Of a video with clips or stills. Format 1 kept no traces, so there they are made from its crops."""
        if video.folder not in self._fingerprints:
            outcome, clips = self.outcome(video), self.clips(video)
            traces = TraceBuilder(clips).traces() if outcome.traces is None else tuple(outcome.traces)
            motion = clips[0].motion if clips else []
            self._fingerprints[video.folder] = Fingerprint(outcome.thumbnail, motion, traces)
        return self._fingerprints[video.folder]

    def _stored(self, video: Video) -> stored_videos.StoredVideo:
        if video.folder is None:
            raise DfpipeError(f"{video.id} has no pixels in the store.")
        return stored_videos.StoredVideo(self.path, video.folder, video.id)

    @cached_property
    def _listings(self) -> dict[str, Listing]:
        return listings.read_all(self.path)

    @cached_property
    def _videos(self) -> list[Video]:
        entries = {name: {entry.path: entry for entry in it.entries} for name, it in self._listings.items()}
        rows, videos = index.read(self.path), []
        for dataset in {key[0] for key in rows} - set(entries):
            if listings.read(self.path, dataset) is None:  # and not one that has only just come
                raise DamagedStoreError(
                    f"The catalogue of {dataset} is missing: extract that data set again."
                )
        for (dataset, path, perturbation), row in sorted(rows.items()):
            if entry := entries.get(dataset, {}).get(path):
                key = row.pixel_key(perturbation)
                folder = stored_videos.folder_name(key, row.max_clips) if row.sha256 else None
                facts = entry.label, entry.split, entry.group, entry.method, entry.original, entry.compression
                outcome = row.status, row.reason or None, row.num_clips, row.sha256 or None
                videos.append(
                    Video(
                        dataset,
                        path,
                        *facts,
                        perturbation or None,
                        *outcome,
                        folder,
                        row.num_stills,
                        row.extractor,
                        dict(row.dropped_clips),
                    )
                )
        return videos


def _require_sound(video: Video) -> None:
    if video.reason == index.DAMAGED:
        raise DamagedStoreError(f"The clips of {video.id} are damaged: run `dfpipe extract` again.")
