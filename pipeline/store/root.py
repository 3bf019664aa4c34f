"""The store's root group, which holds the format version and the settings."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import get_args, get_type_hints

from dfpipe.errors import DamagedStoreError, DfpipeError
from dfpipe.pipeline.store import documents, staging
from dfpipe.records import Settings

FORMAT_VERSION = 2


def is_vacant(store: Path) -> bool:
    """Whether a new store may be made here."""
    return not store.exists() or (store.is_dir() and all(p.name == staging.FOLDER for p in store.iterdir()))


def create(stage: staging.Staging, settings: Settings) -> None:
    attributes = {"dfpipe": {"format_version": FORMAT_VERSION, "settings": asdict(settings)}}
    document = json.dumps({**documents.GROUP, "attributes": attributes}, indent=2)
    stage.write_group(stage.store, document.encode())


@contextmanager
def open_for_writing(store: Path) -> Iterator[staging.Staging]:
    """Raises an older store's format first, so that an older release never meets what it cannot read."""
    with staging.open_staging(store) as stage:
        if not is_vacant(store):
            read_settings(store)  # which refuses a newer format, and what is no store
            document = json.loads((store / documents.NAME).read_bytes())
            if (ours := document["attributes"]["dfpipe"])["format_version"] != FORMAT_VERSION:
                ours["format_version"] = FORMAT_VERSION
                stage.write_group(store, json.dumps(document, indent=2).encode())
        yield stage


def read_settings(store: Path) -> Settings:
    if is_vacant(store):
        raise DfpipeError(f"There is no store at {store}: make one with `dfpipe extract`, or check the path.")
    try:
        ours = json.loads((store / documents.NAME).read_bytes())["attributes"]["dfpipe"]
        version = int(ours["format_version"])
        if version <= FORMAT_VERSION:
            choices = {name: get_args(kind) for name, kind in get_type_hints(Settings).items()}
            values = {name: known[known.index(ours["settings"][name])] for name, known in choices.items()}
            return Settings(**values)
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
        if (store / "catalogue" / documents.NAME).exists():
            raise DamagedStoreError(
                f"{store / documents.NAME} is damaged: copy it from a store made with the same settings."
            ) from None
        raise DfpipeError(f"{store} is not a dfpipe store: name a store, or a new or empty folder.") from None
    raise DfpipeError(
        f"{store} has format version {version}, and this dfpipe reads up to {FORMAT_VERSION}: upgrade dfpipe."
    )


def require_settings(store: Path, wanted: Settings) -> None:
    stored = read_settings(store)
    for name, value in asdict(stored).items():
        if value != getattr(wanted, name):
            raise DfpipeError(
                f"{store} was made with --{name} {value}, which cannot be mixed with "
                f"--{name} {getattr(wanted, name)}: drop the option, or choose another --out."
            )
