"""What a run records of a user's own model, and how the user names it. Nothing here loads that code."""

import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

from dfpipe.errors import DfpipeError
from dfpipe.files import file_sha256, local_path

MODULE_PREFIX = "dfpipe_model_"  # starts the module name under which a user's file is loaded


@dataclass(frozen=True)
class ModelCode:
    """The user's own class that a run was trained with. It is only a record: nothing is loaded by it."""

    file: str  # its name, without its folder
    name: str
    sha256: str | None

    def __str__(self) -> str:
        return f"{self.file or 'FILE.py'}:{self.name}"


def describe_code(given: str | type) -> ModelCode:
    """What a run records of it. A class from a notebook or a prompt has no file."""
    if isinstance(given, str):
        file, name = split_reference(given)
    else:
        file, name = Path(getattr(sys.modules.get(given.__module__), "__file__", None) or ""), given.__name__
    return ModelCode(file.name, name, file_sha256(file) if file.is_file() else None)


def split_reference(text: str) -> tuple[Path, str]:
    file, _, name = text.rpartition(":")
    if not (file.lower().endswith(".py") and name.isidentifier()):
        raise DfpipeError(f"{text} names no class: write the file and the class, as in my_net.py:Net.")
    if not (path := local_path(file)).is_file():
        raise DfpipeError(f"There is no file {path}: check --model.")
    return path, name


def is_from_users_code(error: BaseException) -> bool:
    """Such an error keeps its traceback, which is what its author needs."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(name.startswith(MODULE_PREFIX) for name in names)
