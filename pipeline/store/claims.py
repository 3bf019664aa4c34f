"""How `remove` and `extract` keep out of each other's way, with no lock that a kill could leave behind.

Each says in its own workplace what it is about to touch, and only then reads what the others have said. So at
least one of them sees the other: `extract` then waits, or `remove` spares. A dead command's word is void.
"""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dfpipe.pipeline.store.staging import Staging
from dfpipe.pipeline.workers import heartbeat

_CLAIMS = "claims"  # a folder of empty files, since workers on many hosts add to it
_REMOVING = "removing"  # a file of names
_WAIT_SECONDS = 0.2


def part_name(dataset: str, perturbation: str | None) -> str:
    """What stands for a data set's videos under one perturbation. A video's pixels go by their key."""
    return hashlib.sha256(os.fsencode(f"{dataset}@{perturbation or ''}")).hexdigest()[:16]


def claim(stage: Staging, name: str) -> None:
    """Keeps it from being removed while this command runs. A removal that has begun is waited for."""
    with stage.writing():
        (stage.folder / _CLAIMS).mkdir(exist_ok=True)
        (stage.folder / _CLAIMS / name).touch()
    while any(name in _being_removed(other) for other in stage.others()):
        heartbeat()
        time.sleep(_WAIT_SECONDS)


@contextmanager
def removing(stage: Staging, names: Iterable[str]) -> Iterator[set[str]]:
    """Gives what running commands have claimed. Until it ends, they can claim no more of `names`."""
    with stage.draft() as draft:
        (draft / _REMOVING).write_text("\n".join(names))
        (draft / _REMOVING).replace(stage.folder / _REMOVING)
    try:
        claimed: set[str] = set()
        for other in stage.others():
            with suppress(FileNotFoundError):
                claimed.update(path.name for path in (other / _CLAIMS).iterdir())
        yield claimed
    finally:
        (stage.folder / _REMOVING).unlink(missing_ok=True)


def _being_removed(workplace: Path) -> list[str]:
    try:
        return (workplace / _REMOVING).read_text().split()
    except (FileNotFoundError, NotADirectoryError):
        return []
