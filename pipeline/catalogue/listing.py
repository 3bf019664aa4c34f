"""What a `--dataset` value stands for."""

import os
import re
import unicodedata
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path

from dfpipe.errors import DatasetNotFoundError, DfpipeError
from dfpipe.files import PathLike
from dfpipe.pipeline.catalogue.files import PICTURE_SUFFIXES, VIDEO_SUFFIXES, absolute
from dfpipe.pipeline.catalogue.locate import default_roots
from dfpipe.pipeline.catalogue.manifest import (
    Manifest,
    canonical_name,
    load_manifest,
    manifests,
    simplify,
    spellings,
)
from dfpipe.pipeline.catalogue.official import list_described
from dfpipe.pipeline.catalogue.user_csv import list_csv
from dfpipe.pipeline.catalogue.user_folder import list_folder
from dfpipe.records import Listing


def list_dataset(
    dataset: PathLike, *, root: PathLike | None = None, remembered: Collection[str] = ()
) -> Listing:
    """Every video of a data set that is on disk, in all splits and compressions.

    `dataset` is a known name, or the path of a manifest, a CSV or a folder; a `Path` is never a name.
    `root` is the download or a folder above it, by default $DFPIPE_DATA and then ./data.
    `remembered` are the paths of a folder's or a CSV's videos that a store has, and that may be gone.
    """
    if isinstance(dataset, str) and (name := canonical_name(dataset)):
        return _list_manifest(manifests()[name], root, asked=dataset, source=None)
    path = absolute(dataset)
    if not str(dataset).strip() or not os.path.exists(path):  # noqa: PTH110
        raise DatasetNotFoundError(_unknown(str(dataset)))
    suffix = path.suffix.lower()
    if path.is_dir():
        own_name = path.name
        listing = list_folder(path, _free_name(own_name, "folder"), remembered)
        if (known := canonical_name(own_name)) and not any(entry.label for entry in listing.entries):
            listing.notes.append(f"For the labels of {known}, use --dataset {known} --root {path}.")
    elif suffix == ".toml":
        manifest = load_manifest(path)
        own_name = manifest.name
        manifest = manifest.model_copy(update={"name": _free_name(own_name, "manifest")})
        listing = _list_manifest(manifest, root, asked=own_name, source=str(path), home=path.parent)
    elif suffix in VIDEO_SUFFIXES:
        raise DfpipeError(f"{path} is one video; give its folder as the data set, or use dfpipe scan.")
    elif suffix in PICTURE_SUFFIXES:
        raise DfpipeError(f"{path} is one picture; list it in a CSV as the data set, or use dfpipe scan.")
    elif suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise DfpipeError(f"{path} is a workbook; save its sheet as 'CSV UTF-8' and give that file.")
    else:
        own_name = path.stem
        listing = list_csv(path, _free_name(own_name, "csv"), remembered)
    if listing.name != own_name:
        listing.notes.append(f"{path} goes by the name {listing.name}.")
    return listing


def _free_name(name: str, kind: str) -> str:
    """A name that no known data set has, and that NAME:PART cannot cut in two."""
    name = re.sub("[:@]", "-", unicodedata.normalize("NFC", name)) or kind
    return f"{name}-{kind}" if name in manifests() else name


def _list_manifest(
    manifest: Manifest, root: PathLike | None, *, asked: str, source: str | None, home: Path | None = None
) -> Listing:
    roots = [absolute(root)] if root else list(dict.fromkeys([*([home] if home else []), *default_roots()]))
    folders = [folder for folder in roots if os.path.isdir(folder)]  # noqa: PTH112
    if listing := list_described(manifest, folders, asked=asked, source=source):
        return listing
    where = " or ".join(map(str, folders or roots))
    cause = f"No {asked} videos are under {where}" if folders else f"There is no folder {where}"
    example = re.sub(r"\[.*?\]/?|\*\*", "", manifest.videos[0].folders[0]).strip("/")
    remedy = f"give --root or set DFPIPE_DATA to the {manifest.name} download (the folder with {example}/)"
    own = f", or write ./{asked} to read that folder as your own" if Path(asked).is_dir() else ""
    raise DatasetNotFoundError(f"{cause}; {remedy} or a folder above it{own}.")


def _unknown(text: str) -> str:
    if "/" in text or text.lower().endswith((".csv", ".tsv", ".txt", ".toml")):
        return f"{text} does not exist; give the path of a CSV, a manifest or a folder of videos."
    close = dict.fromkeys(spellings()[match] for match in get_close_matches(simplify(text), spellings(), n=5))
    if close:
        return f"'{text}' is no known data set, file or folder; did you mean {' or '.join(close)}?"
    return f"'{text}' is no known data set, file or folder; the known ones are {', '.join(manifests())}."
