"""A store's catalogue, held against the user's files as they are now.

The files have the last word on labels, splits and content. Where they are gone, the store serves alone.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from posixpath import basename

from dfpipe.errors import DatasetNotFoundError, WriteError
from dfpipe.files import PathLike, file_sha256
from dfpipe.pipeline.catalogue.files import absolute, walk
from dfpipe.pipeline.catalogue.listing import list_dataset
from dfpipe.pipeline.catalogue.manifest import (
    canonical_name,
    edition_name,
    manifests,
    named_edition,
    true_source,
)
from dfpipe.pipeline.extraction.plan import GONE, file_stamp
from dfpipe.pipeline.store import index, listings
from dfpipe.pipeline.store.root import open_for_writing
from dfpipe.records import Entry, Listing
from dfpipe.terminal import abbreviate, say


class Catalogue:
    """The data sets of one store. Listing one changes nothing; `save` writes it to the store."""

    def __init__(self, store: Path) -> None:
        self.store = store
        self.rows = index.read(store, skip_damaged=True)
        self.stored = listings.read_all(store, skip_damaged=True)
        self._names = {true_source(listing): name for name, listing in self.stored.items()}
        self._listed: set[str] = set()  # the names that this command has given out

    def list(self, dataset: PathLike, root: PathLike | None = None) -> Listing:
        """The data set as it is on disk, under its name in this store, with its stored videos that are gone.

        Raises:
            DatasetNotFoundError: It is not on disk.
        """
        is_known = isinstance(dataset, str) and canonical_name(dataset)
        stored = None if is_known else self._from_file(dataset)
        if stored and not stored.source.lower().endswith(".toml"):
            listing = self._list_own(stored)
        else:
            listing = list_dataset(stored.source if stored else dataset, root=root)
        listing = self._named(listing)
        if listing.name in self.stored and (is_known or listing.source.lower().endswith(".toml")):
            listing = self._with_gone_videos(listing)
        return listing

    def find(self, typed: str, root: PathLike | None = None) -> Listing:
        """As `list`, for a name that may be the store's own. Without `root`, it looks where the data was."""
        stored = self.lookup(typed)
        dataset = stored.source if stored and _is_own(stored) else typed
        if stored and typed == stored.name and not canonical_name(typed):
            dataset = true_source(stored)
        if root:
            return self.list(dataset, root)
        neighbours = [listing.root.parent for listing in self.stored.values()]
        best = stored
        for folder in dict.fromkeys([*([stored.root] if stored else []), *neighbours, None]):
            # Another copy nearby does not take a stored data set's place, unless it is an earlier edition.
            is_nearby = stored and folder not in (stored.root, None)
            if is_nearby and best and not _edition_rank(best):
                continue
            with suppress(DatasetNotFoundError):
                found = self.list(dataset, folder)
                if not best or _edition_rank(found) + bool(is_nearby) <= _edition_rank(best):
                    best = found
                if not _edition_rank(found):
                    break
        return best or self.list(dataset)

    def lookup(self, typed: str) -> Listing | None:
        """The stored data set that a name, a known data set's spelling or a path stands for."""
        named = self.stored.get(typed)
        if typed not in manifests() and named:
            # In another folder, the name of a folder is more likely that folder.
            is_other = named.source == str(named.root) and Path(typed).is_dir()
            return self._from_file(typed) if is_other else named
        if not (name := canonical_name(typed)):
            return self._from_file(typed)
        manifest = manifests()[name]
        edition = named_edition(manifest, typed)
        sources = [edition_name(manifest, it) for it in ([edition] if edition else manifest.editions or [""])]
        return next(
            (self.stored[self._names[it]] for it in sources if self._names.get(it) in self.stored), None
        )

    def current(self) -> Iterator[Listing]:
        """Each stored data set, as its files now describe it."""
        for stored in [*self.stored.values()]:
            source, folder = true_source(stored), stored.root
            if _is_own(stored) and not Path(source).exists():  # it may have moved together with the store
                source, folder = str(self.store.parent / Path(source).name), self.store.parent
            with suppress(DatasetNotFoundError):
                if (found := self.list(source, folder)).name == stored.name:
                    stored = found
            yield stored

    def save(self, listing: Listing) -> None:
        """Writes it to the store where it has changed, and says how."""
        stored = self.stored.get(listing.name)
        if stored and _facts(stored) == _facts(listing):
            return
        if stored and (changes := _changes(stored, listing)):
            say(f"{listing.name} has changed since it was extracted, and the store follows it: {changes}.")
        with open_for_writing(self.store) as stage:
            listings.write(stage, listing)
        self.stored[listing.name] = listing

    def changed_files(self, listing: Listing, entries: Iterable[Entry]) -> Collection[index.Key]:
        """The extracted videos among `entries` whose files now hold something else, or could not be read."""
        paths = {entry.path for entry in entries}
        changed, touched = [], {}
        for key, row in self.rows.items():
            if key[0] != listing.name or key[1] not in paths:
                continue
            stamp = file_stamp(f"{listing.root}/{key[1]}")
            if stamp in (GONE, (row.size, row.mtime_ns)):
                continue
            if stamp[0] == row.size and _has_content(listing.root / key[1], {row.sha256}):
                touched[key] = row._replace(revision=row.revision + 1, mtime_ns=stamp[1])
            else:
                changed.append(key)
        if touched:  # only to save hashing them again, so a read-only store does without
            with suppress(WriteError), open_for_writing(self.store) as stage:
                index.append(stage, touched)
            self.rows |= touched
        return changed

    def _from_file(self, path: PathLike) -> Listing | None:
        target = os.path.realpath(absolute(path))
        return next(
            (it for it in self.stored.values() if _is_own(it) and os.path.realpath(it.source) == target), None
        )

    def _extracted(self, name: str) -> dict[str, index.IndexRow]:
        return {path: row for (dataset, path, _), row in self.rows.items() if dataset == name and row.sha256}

    def _gone(self, stored: Listing, root: Path, present: Iterable[Entry]) -> set[str]:
        """The extracted videos whose files are gone, and have not turned up under other names."""
        extracted = self._extracted(stored.name)
        stamps = {entry.path: file_stamp(f"{root}/{entry.path}") for entry in chain(stored.entries, present)}
        gone = {
            it.path: extracted[it.path]
            for it in stored.entries
            if it.path in extracted and stamps[it.path] == GONE
        }
        by_size: dict[int, set[str]] = {}
        for row in gone.values():
            by_size.setdefault(row.size, set()).add(row.sha256)
        newcomers = stamps.keys() - {entry.path for entry in stored.entries}
        moved = {
            _has_content(root / it, by_size[stamps[it][0]]) for it in newcomers if stamps[it][0] in by_size
        }
        return {path for path, row in gone.items() if row.sha256 not in moved}

    def _list_own(self, stored: Listing) -> Listing:
        """A CSV's rows say what counts. In a folder, a file that was moved counts only where it is now."""
        source = Path(stored.source)
        if not source.is_dir():
            return list_dataset(source, remembered=self._extracted(stored.name))
        present = [
            Entry(prefix + name, None, None, "")
            for prefix, it in walk(stored.source)
            for name in it.videos + it.others
        ]
        return list_dataset(source, remembered=self._gone(stored, source, present))

    def _with_gone_videos(self, listing: Listing) -> Listing:
        """Large data sets are downloaded, extracted and deleted part by part."""
        stored, listed = self.stored[listing.name], {entry.path for entry in listing.entries}
        if not (unlisted := [entry for entry in stored.entries if entry.path not in listed]):
            return listing
        gone = self._gone(stored, listing.root, listing.entries)
        kept = [entry for entry in unlisted if entry.path in gone or entry.path.startswith("../")]
        return replace(listing, entries=listing.entries + kept, protocol=listing.protocol or stored.protocol)

    def _named(self, listing: Listing) -> Listing:
        """Under the name that its source has in this store, or else one that no other data set has."""
        if listing.source not in self._names:
            moved = (it for it in self.stored.values() if self._has_moved_to(it, listing))
            if old := next(moved, None):
                self._names.pop(old.source, None)
            hint = Path(listing.source).parent.name if _is_own(listing) else ""
            names = chain(
                [listing.name, *[f"{hint}-{listing.name}".replace(":", "-").replace("@", "-")] * bool(hint)],
                (f"{listing.name}-{number}" for number in count(2)),
            )
            free = (name for name in names if name not in self._names.values())
            self._names[listing.source] = old.name if old else next(free)
        self._listed.add(name := self._names[listing.source])
        if name == listing.name:
            return listing
        if _is_own(listing):  # a known data set's editions share their footage, and so their groups
            for entry in listing.entries:
                if entry.group.startswith(f"{listing.name}/"):
                    entry.group = name + entry.group.removeprefix(listing.name)
        note = f"{listing.source} goes by the name {name} in this store, apart from any other {listing.name}."
        return replace(listing, name=name, notes=[*listing.notes, note])

    def _has_moved_to(self, stored: Listing, listing: Listing) -> bool:
        """Whether `listing` is that data set in a new place: moved, or copied with the very same videos."""
        source = Path(stored.source)
        if not _is_own(stored) or source.name != Path(listing.source).name or stored.name in self._listed:
            return False
        if source.exists():
            before, now = (
                {os.path.realpath(it.root / e.path) for e in it.entries} for it in (stored, listing)
            )
            if len(before) != len(now) or before & now:
                return False
        extracted = self._extracted(stored.name)
        found = {
            (basename(it.path), file_stamp(f"{listing.root}/{it.path}")[0]): it for it in listing.entries
        }
        for entry in (entry for entry in stored.entries if entry.path in extracted):
            row = extracted[entry.path]
            twin = found.get((basename(entry.path), row.size))
            if not (twin and (not source.exists() or _has_content(listing.root / twin.path, {row.sha256}))):
                return False
        return not source.exists() or all(entry.path in extracted for entry in stored.entries)


def _is_own(listing: Listing) -> bool:
    return Path(listing.source).is_absolute()


def _edition_rank(listing: Listing) -> int:
    if not (name := canonical_name(listing.source)):
        return 0
    manifest = manifests()[name]
    return [edition_name(manifest, it) for it in manifest.editions or [""]].index(true_source(listing))


def _has_content(file: Path, hashes: Collection[str]) -> str | None:
    """The file's hash, if it is one of those."""
    with suppress(OSError):
        if file.is_file() and (digest := file_sha256(file)) in hashes:
            return digest
    return None


def _facts(listing: Listing) -> Listing:
    return replace(listing, notes=[], entries=sorted(listing.entries, key=lambda entry: entry.path))


def _changes(stored: Listing, listing: Listing) -> str:
    old, new = ({entry.path: entry for entry in it.entries} for it in (stored, listing))
    kinds = {
        "new": [path for path in new if path not in old],
        "no longer listed": [path for path in old if path not in new],
        "with another label": [path for path in new if path in old and new[path].label != old[path].label],
        "in another split": [path for path in new if path in old and new[path].split != old[path].split],
    }
    changes = [f"{len(paths)} {kind} ({abbreviate(paths)})" for kind, paths in kinds.items() if paths]
    return "; ".join([f"it is now at {listing.root}"] * (stored.root != listing.root) + changes)
