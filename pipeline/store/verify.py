"""Checking every byte of a store."""

from pipeline.errors import DamagedStoreError
from pipeline.progress import progress
from pipeline.records import Video
from pipeline.store import documents, index, pixels, spares
from pipeline.store.reader import Store
from pipeline.store.staging import open_staging


def verify_store(store: Store) -> list[Video]:
    """The damaged videos, which are marked so that the next `extract` does them again."""
    videos = store.videos()
    damaged = []
    with progress("Verifying", len(videos), "videos") as meter:
        for video in videos:
            try:
                if video.folder:
                    pixels.StoredVideo(store.path, video.folder, video.id).read(pixels.check)
                store.clips(video)
            except DamagedStoreError:
                damaged.append(video)
            meter.advance()
    # The groups above the videos hold nothing, but plain Zarr needs them.
    groups = {store.path / name for name in (*spares.GROUPS, pixels.FOLDER)}
    groups |= {(store.path / video.folder).parent for video in videos if video.folder}
    broken = [group for group in groups if group.is_dir() and not documents.is_empty_group(group)]
    if damaged or broken:
        rows = index.read(store.path)
        keys = [(video.dataset, video.path, video.perturbation or "") for video in damaged]
        mark = {"status": "failed", "reason": index.DAMAGED, "num_clips": 0}
        with open_staging(store.path) as stage:
            index.append(stage, {k: rows[k]._replace(revision=rows[k].revision + 1, **mark) for k in keys})  # type: ignore[arg-type]
            for group in broken:
                stage.write_group(group, documents.seal({}))
    return damaged
