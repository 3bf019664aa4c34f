"""The editions of a data set, such as Celeb-DF's v1 and v2. Each is a data set of its own in a store."""

from pathlib import Path

from pipeline.catalogue.manifest import Manifest, canonical_name, manifests, simplify
from pipeline.records import Listing


def named_edition(manifest: Manifest, name: str) -> str | None:
    """The edition that a typed name or a folder's name spells out."""
    for edition in manifest.editions:
        if any(
            simplify(it) in simplify(name) for it in (edition, *manifest.edition_aliases.get(edition, ()))
        ):
            return edition
    return None


def folder_edition(manifest: Manifest, folder: Path, num_listed: int) -> str | None:
    """A download's edition: by its name or its wrapper's, by the length of its test list, or by its
    folder.
    """
    names = [folder.name, *filter(manifest.is_named_in, [folder.parent.name])]
    spelt = (named_edition(manifest, name) for name in names)
    by_size = (edition for edition, size in manifest.edition_tests.items() if size == num_listed)
    unpacked = (edition for edition, name in manifest.edition_folders.items() if name == folder.name)
    return next(filter(None, [*spelt, *by_size, *unpacked]), None)


def edition_name(manifest: Manifest, edition: str | None) -> str:
    """The first edition goes by the data set's bare name."""
    if not edition or edition == manifest.editions[0]:
        return manifest.name
    return f"{manifest.name}{'-' * edition[0].isalnum()}{edition}"


def true_source(listing: Listing) -> str:
    """What lists it again. Format 1 gave every edition the bare name, so there its folder tells which."""
    if canonical_name(listing.source) != listing.source:
        return listing.source
    manifest = manifests()[listing.source]
    return edition_name(manifest, folder_edition(manifest, listing.root, sum(listing.protocol.values())))
