"""Files from Hugging Face. One that is in the cache is used without asking the network."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path
from rich.filesize import decimal

from dfpipe.errors import DownloadError
from dfpipe.files import file_sha256
from dfpipe.terminal import say


@dataclass(frozen=True)
class HubFile:
    """One file of weights, pinned by its revision and its hash, so that nothing else can take its place."""

    repository: str
    name: str
    revision: str
    sha256: str
    num_bytes: int
    terms: str


def fetch(
    repository: str, name: str = "model.safetensors", revision: str | None = None, *, notice: str = ""
) -> Path:
    """The file's place in the cache. `notice` is said first where it has to be downloaded."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
        return Path(cached)
    cause = "HF_HUB_OFFLINE is set"
    if not constants.HF_HUB_OFFLINE:
        if notice:
            say(notice)
        try:
            return Path(hf_hub_download(repository, name, revision=revision))
        # The hub's client raises its own errors, its HTTP library's and the system's.
        except Exception as error:
            cause = type(error).__name__
    raise DownloadError(
        f"The pretrained weights {repository} cannot be fetched ({cause}): on a machine with internet run "
        f"`hf download {repository} {name}{f' --revision {revision}' if revision else ''}` and copy its "
        "~/.cache/huggingface here (or point HF_HOME at the copy)."
    )


def fetch_checked(file: HubFile) -> Path:
    """Fetches the file and checks its hash. That takes a second, so an unchanged file is checked once."""
    notice = f"Downloading {file.repository} from Hugging Face, once: {decimal(file.num_bytes)}. {file.terms}"
    path = fetch(file.repository, file.name, file.revision, notice=notice)
    status = path.stat()
    stamp = f"{file.sha256}-{status.st_ino}-{status.st_size}-{status.st_ctime_ns}"
    if (checked := user_cache_path("dfpipe") / "checked" / stamp).exists():
        return path
    if file_sha256(path) != file.sha256:
        path.resolve().unlink()  # or the cache would serve it for ever
        path.unlink(missing_ok=True)
        raise DownloadError(
            f"{file.name} of {file.repository} had the wrong SHA-256, and was deleted: run the command again."
        )
    with suppress(OSError):
        checked.parent.mkdir(parents=True, exist_ok=True)
        checked.touch()
    return path
