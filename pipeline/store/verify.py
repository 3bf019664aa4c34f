"""Checks every byte of a store, and restores damaged documents from their spare copies."""

from pathlib import Path

from dfpipe.errors import DamagedStoreError
from dfpipe.pipeline.store import documents, index
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.store.reader import Store
from dfpipe.pipeline.store.root import open_for_writing
from dfpipe.records import Video
from dfpipe.terminal import progress

GROUPS = ("catalogue", "index")


def restore_from_spares(store: Path) -> list[Path]:
    """Restores each damaged document from its twin, and returns them."""
    cures = {}
    for folder in (store / group / name for group in GROUPS for name in documents.members(store / group)):
        twins = folder, folder / documents.SPARE
        sound = [data for twin in twins if (data := _sound_bytes(twin))]
        if len(sound) == 1 and folder.is_dir():
            cures[twins[bool(_sound_bytes(folder))]] = sound[0]
    if cures:
        with open_for_writing(store) as stage:
            for folder, data in cures.items():
                stage.write_group(folder, data)
    return [folder / documents.NAME for folder in cures]


def _sound_bytes(folder: Path) -> bytes | None:
    try:
        return documents.read_sealed(folder)
    except (DamagedStoreError, FileNotFoundError):
        return None


def verify_store(store: Store) -> list[Video]:
    """The damaged videos, which are marked so that the next `extract` does them again."""
    videos = store.videos()
    damaged = []
    with progress("Verifying", len(videos), "videos") as meter:
        for video in videos:
            try:
                if video.folder:
                    stored_videos.StoredVideo(store.path, video.folder, video.id).read(stored_videos.check)
                store.clips(video)
                store.stills(video)
            except DamagedStoreError:
                damaged.append(video)
            meter.advance()
    # The groups above the videos hold nothing, but plain Zarr needs them.
    groups = {store.path / name for name in (*GROUPS, stored_videos.FOLDER)}
    groups |= {(store.path / video.folder).parent for video in videos if video.folder}
    broken = [group for group in groups if group.is_dir() and not documents.is_empty_group(group)]
    if damaged or broken:
        rows = index.read(store.path)
        keys = [(video.dataset, video.path, video.perturbation or "") for video in damaged]
        with open_for_writing(store.path) as stage:
            index.append(stage, {key: rows[key].emptied(index.DAMAGED) for key in keys})
            for group in broken:
                stage.write_group(group, documents.seal({}))
    return damaged
