"""Bringing the store's catalogue up to date with a data set as it is now."""

from dataclasses import replace
from pathlib import Path
from posixpath import basename

from pipeline.errors import DamagedStoreError, DfpipeError
from pipeline.records import Listing
from pipeline.store import index, listings

Rows = dict[index.Key, index.Row]


def stored_listing(store: Path, listing: Listing, rows: Rows) -> Listing | None:
    """What the store holds under this data set's name, which must not be another data set."""
    try:
        stored = listings.read(store, listing.name)
    except DamagedStoreError:
        return None  # it is about to be written anew
    if stored and _is_users_own(stored) and stored.source != listing.source:
        # One that has only moved has a file of the same name and size.
        known = {(basename(path), row.size) for (name, path, _), row in rows.items() if name == stored.name}
        names = {name for name, _ in known}
        files = (listing.root / entry.path for entry in listing.entries if basename(entry.path) in names)
        if known and not any((file.name, file.stat().st_size) in known for file in files):
            raise DfpipeError(
                f"{store} already has another data set named {listing.name}, from {stored.source}: "
                f"rename {listing.source}, or choose another --out."
            )
    return stored


def refreshed(listing: Listing, stored: Listing | None, rows: Rows) -> Listing:
    """A known data set keeps its extracted videos whose files are gone, since large ones come part by part.

    A user's own is exactly what they list now.
    """
    if not stored or _is_users_own(listing):
        return listing
    if stored.protocol and listing.protocol and stored.protocol != listing.protocol:
        return listing  # another edition, with other splits
    present = {entry.path for entry in listing.entries}
    hashes = {
        path: row.sha256 for (name, path, _), row in rows.items() if name == listing.name and row.sha256
    }
    moved = {hashes.get(path) for path in present}
    kept = [
        entry
        for entry in stored.entries
        if entry.path not in present
        and entry.path in hashes
        and hashes[entry.path] not in moved
        and not (listing.root / entry.path).exists()
    ]
    protocol = listing.protocol or stored.protocol
    return replace(listing, entries=[*listing.entries, *kept], protocol=protocol) if kept else listing


def _is_users_own(listing: Listing) -> bool:
    return Path(listing.source).is_absolute()
