"""The `zarr.json` of each group and array, sealed with a checksum that plain Zarr sees as an attribute."""

import json
import os
from pathlib import Path
from typing import Any

import google_crc32c

from dfpipe.errors import DamagedStoreError

NAME = "zarr.json"
SPARE = "spare"  # a child group that holds a copy of its parent's document
GROUP = {"zarr_format": 3, "node_type": "group"}

_OPENING = b'{"attributes":{"crc32c":"'
_SEALED_FROM = len(_OPENING) + 8


def seal(attributes: dict[str, Any], node: dict[str, Any] = GROUP) -> bytes:
    """The document's bytes. The checksum comes first, and covers all that follows it."""
    document = {"attributes": {"crc32c": "0" * 8, **attributes}, **node}
    return _with_checksum(json.dumps(document, separators=(",", ":")).encode())


def read_attributes(folder: Path) -> dict[str, Any]:
    return attributes_of(read_sealed(folder))


def attributes_of(document: bytes) -> dict[str, Any]:
    attributes: dict[str, Any] = json.loads(document)["attributes"]
    del attributes["crc32c"]
    return attributes


def read_sealed(folder: Path) -> bytes:
    """Raises FileNotFoundError where the whole folder is gone, as it is once a newer one replaces it."""
    try:
        data = (folder / NAME).read_bytes()
    except FileNotFoundError:
        if folder.is_dir():
            raise DamagedStoreError(f"{folder / NAME} is missing") from None
        raise
    if data != _with_checksum(data):
        raise DamagedStoreError(f"{folder / NAME} fails its checksum")
    return data


def is_empty_group(folder: Path) -> bool:
    return (folder / NAME).is_file() and (folder / NAME).read_bytes() == seal({})


def members(group: Path) -> list[str]:
    """The names in a group, less the hidden files that file managers leave."""
    names = os.listdir(group) if group.is_dir() else []  # noqa: PTH208 (no Path for each of 100,000 names)
    return sorted(name for name in names if name != NAME and not name.startswith("."))


def _with_checksum(data: bytes) -> bytes:
    rest = data[_SEALED_FROM:]
    return b"%s%08x%s" % (_OPENING, google_crc32c.value(rest), rest)
