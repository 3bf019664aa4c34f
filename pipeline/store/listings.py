"""The store's catalogue: each data set's labels, splits and groups, apart from any pixels."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import fields
from operator import attrgetter
from pathlib import Path

from dfpipe.errors import DamagedStoreError
from dfpipe.pipeline.store import documents
from dfpipe.pipeline.store.staging import Staging
from dfpipe.records import Entry, Listing

FOLDER = "catalogue"
_COLUMNS = [field.name for field in fields(Entry)]


def read_all(store: Path, *, skip_damaged: bool = False) -> dict[str, Listing]:
    listings = {}
    for name in documents.members(store / FOLDER):
        with suppress(FileNotFoundError, *[DamagedStoreError] * skip_damaged):  # it may be removed meanwhile
            listing = _read(store / FOLDER / name)
            listings[listing.name] = listing
    return listings


def read(store: Path, name: str) -> Listing | None:
    folder = _folder(store, name)
    return _read(folder) if folder.is_dir() else None


def write(stage: Staging, listing: Listing) -> None:
    rows = list(map(attrgetter(*_COLUMNS), listing.entries))
    attributes = {**vars(listing), "root": str(listing.root), "columns": _COLUMNS, "entries": rows}
    stage.write_group(_folder(stage.store, listing.name), documents.seal(attributes), spare=True)


def remove(stage: Staging, name: str) -> None:
    stage.remove(_folder(stage.store, name))


def exists(store: Path, name: str) -> bool:
    return _folder(store, name).is_dir()


def _folder(store: Path, name: str) -> Path:
    """Readable, and distinct for each name on any file system."""
    slug = re.sub(r"[^a-z0-9+]+", "-", name.lower())[:40]
    return store / FOLDER / f"{slug}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:8]}"


def _read(folder: Path) -> Listing:
    try:
        attributes = documents.read_attributes(folder)
    except DamagedStoreError as error:
        raise DamagedStoreError(
            f"The store's catalogue is damaged ({error}): `dfpipe info --verify` restores it from its spare "
            "copy, or else run `dfpipe extract` on that data set again."
        ) from None
    del attributes["columns"]
    attributes.update(root=Path(attributes["root"]), entries=[Entry(*row) for row in attributes["entries"]])
    return Listing(**attributes)
