"""A second copy of each catalogue and index document: nothing else can tell what deleted videos were."""

from pathlib import Path

from pipeline.errors import DamagedStoreError
from pipeline.store import documents
from pipeline.store.staging import open_staging

GROUPS = ("catalogue", "index")


def repair(store: Path) -> list[Path]:
    """Restores each damaged document from its twin, and returns them."""
    cures = {}
    for folder in (store / group / name for group in GROUPS for name in documents.members(store / group)):
        twins = folder, folder / documents.SPARE
        sound = [data for twin in twins if (data := _sound_bytes(twin))]
        if len(sound) == 1 and folder.is_dir():
            cures[twins[bool(_sound_bytes(folder))]] = sound[0]
    if cures:
        with open_staging(store) as stage:
            for folder, data in cures.items():
                stage.write_group(folder, data)
    return [folder / documents.NAME for folder in cures]


def _sound_bytes(folder: Path) -> bytes | None:
    try:
        return documents.read_sealed(folder)
    except (DamagedStoreError, FileNotFoundError):
        return None
