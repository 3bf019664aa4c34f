"""A data set that a manifest describes."""

import os
from pathlib import Path

from pipeline.catalogue.download import Download
from pipeline.catalogue.editions import edition_name
from pipeline.catalogue.files import some, stem
from pipeline.catalogue.layout import Layout
from pipeline.catalogue.locate import default_roots, find_downloads
from pipeline.catalogue.manifest import Borrowed, Manifest, canonical_name, manifests
from pipeline.catalogue.protocol_list import apply_test_list
from pipeline.catalogue.splits import derive_validation, keep_groups_apart, split_by_hash
from pipeline.errors import DfpipeError
from pipeline.footage import connected
from pipeline.records import Entry, Listing


def list_described(
    manifest: Manifest, roots: list[Path], *, asked: str, source: str | None
) -> Listing | None:
    """The data set from the first of `roots` that has it. `asked` is its name as typed, and `source` its
    file.
    """
    lender = _lender(manifest.reals_from) if manifest.reals_from else manifest
    download = _find(manifest, roots, asked=asked, namespace=lender.name)
    if download is None:
        return None
    entries = download.entries
    _link_originals(entries)
    _join_groups(entries)
    is_official, protocol = _split(download, lender)
    if manifest.reals_from:
        entries += _borrow_reals(download, manifest.reals_from, roots)
        _link_originals(entries)
    protocol = dict(manifest.protocol) or protocol
    found = {kind for entry in entries for kind in (entry.label, entry.method)}
    if lacking := [kind for kind in protocol or ("real", "fake") if kind not in found]:
        download.notes.append(f"The download has no videos of these kinds: {some(lacking)}.")
    if is_official and not manifest.split.test_list and not any(entry.split == "test" for entry in entries):
        download.notes.append("The download has none of the test videos.")
    name = edition_name(manifest, download.edition)
    return Listing(
        name,
        download.root,
        entries,
        source or name,
        is_official,
        protocol,
        manifest.test_max_clips,
        download.notes,
    )


def _lender(borrowed: Borrowed) -> Manifest:
    if not (name := canonical_name(borrowed.dataset)):
        raise DfpipeError(f"reals_from names '{borrowed.dataset}'; choose from {', '.join(manifests())}.")
    return manifests()[name]


def _find(manifest: Manifest, roots: list[Path], *, asked: str, namespace: str) -> Download | None:
    layout = Layout(manifest)
    for root in roots:
        if editions := find_downloads(layout, root, asked=asked):
            best, *others = editions
            download = Download(layout, best, namespace, editions[best])
            if others:
                download.notes.append(f"Using {best}; choose {some([*map(str, others)])} with --root.")
            download.read()
            return download
    return None


def _split(download: Download, manifest: Manifest) -> tuple[bool, dict[str, int]]:
    """Give the entries their splits. Returns whether those are official, and the size of a test list."""
    table = manifest.split
    if table.test_list:
        return True, apply_test_list(download, table.test_list)
    if table.val or table.test:
        val, test = ({f"{download.namespace}/{group}" for group in part} for part in (table.val, table.test))
        for entry in download.undecided:
            entry.split = "test" if entry.group in test else "val" if entry.group in val else "train"
    elif not any(entry.split for entry in download.entries) and (table.optional or not table.folders):
        download.notes += split_by_hash(download.undecided)
        return False, {}
    elif download.undecided:
        paths = [entry.path for entry in download.undecided]
        words = " or ".join(names[0] for names in table.folders.values() if names)
        remedy = f"put them in a folder named {words}" if words else "give their rule a split"
        download.notes.append(f"The split of {some(paths)} is unknown; {remedy}.")
    download.notes += keep_groups_apart(download.entries)
    if not table.val:
        download.notes += derive_validation(download.entries)
    return True, {}


def _borrow_reals(download: Download, borrowed: Borrowed, roots: list[Path]) -> list[Entry]:
    manifest = _lender(borrowed)
    places = [download.root, *roots, download.root.parent, *default_roots()]
    reals = []
    if lender := _find(manifest, places, asked="", namespace=manifest.name):
        _split(lender, manifest)
        reals = [
            e for e in lender.entries if e.label == "real" and borrowed.compression in (None, e.compression)
        ]
        if lender.root != download.root:
            detour = Path(os.path.relpath(lender.root.resolve(), download.root.resolve())).as_posix()
            for entry in reals:
                entry.path = f"{detour}/{entry.path}"
    if borrowed.compression:  # the only one, so not a choice in this data set
        for entry in reals:
            entry.compression = None
    if not reals:
        which = f"{manifest.name} {borrowed.compression or ''}".strip()
        download.notes.append(
            f"Its real videos are those of {which}; put that download beside {download.root}."
        )
    return reals


def _link_originals(entries: list[Entry]) -> None:
    """A manifest gives an original's official path; in a copy, the video of that name may lie elsewhere."""
    paths = {entry.path for entry in entries}
    reals = {(stem(e.path).lower(), e.compression): e.path for e in entries if e.label == "real"}
    for entry in entries:
        if entry.original and entry.original not in paths:
            entry.original = reals.get((stem(entry.original).lower(), entry.compression), entry.original)


def _join_groups(entries: list[Entry]) -> None:
    """A fake and its original never part, even where a manifest puts them in two groups."""
    groups = {entry.path: entry.group for entry in entries}
    links = ((entry.group, groups[entry.original]) for entry in entries if entry.original in groups)
    joined = connected(link for link in links if link[0] != link[1])
    for entry in entries:
        entry.group = joined.get(entry.group, entry.group)
