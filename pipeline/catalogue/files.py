"""Video files on disk. Paths are plain strings here: pathlib would cost more than the reading."""

import os
import unicodedata
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dfpipe.errors import DfpipeError
from dfpipe.files import PathLike, local_path
from dfpipe.terminal import abbreviate, say

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".divx", ".wmv", ".asf"),
    *(".flv", ".f4v", ".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".mxf", ".ogv", ".dv", ".y4m"),
    *(".h264", ".264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".apng"),
)
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".gif", ".avif", ".bmp", ".tif", ".tiff")
MEDIA_SUFFIXES = VIDEO_SUFFIXES + PICTURE_SUFFIXES
_NOT_DATA = {"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir"}


@dataclass
class Contents:
    """The names in one folder, sorted."""

    folders: list[str] = field(default_factory=list)
    videos: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    problem: str | None = None  # why it could not be read


def read_folder(folder: str) -> Contents:
    contents = Contents()
    try:
        with os.scandir(folder) as items:
            for item in items:
                name = item.name
                # Only a link needs a stat, and a link to itself would make `is_dir` raise.
                if os.path.isdir(item) if item.is_symlink() else item.is_dir():  # noqa: PTH112
                    if name[0] != "." and name not in _NOT_DATA:
                        contents.folders.append(name)
                elif not name.startswith("._"):
                    is_video = name.lower().endswith(VIDEO_SUFFIXES)
                    (contents.videos if is_video else contents.others).append(name)
    except OSError as error:
        contents.problem = f"The folder {folder} cannot be read ({error.strerror}); check its permissions."
    for names in (contents.folders, contents.videos, contents.others):
        names.sort()
    return contents


def walk(top: str) -> Iterator[tuple[str, Contents]]:
    """Each folder at or below `top`, once, as a prefix for its files' paths: "" or "a/b/"."""
    seen = {str(parent) for parent in Path(top).resolve().parents}
    # Links wait until last, so that a folder with two names goes by its own.
    pending = deque([""])
    while pending:
        prefix = pending.popleft()
        target = os.path.realpath(f"{top}/{prefix}")
        if target in seen:
            continue
        seen.add(target)
        contents = read_folder(f"{top}/{prefix}")
        yield prefix, contents
        links = {name for name in contents.folders if Path(top, prefix, name).is_symlink()}
        pending.extendleft(f"{prefix}{name}/" for name in reversed(contents.folders) if name not in links)
        pending.extend(f"{prefix}{name}/" for name in sorted(links))


def find_videos(paths: Iterable[Path]) -> list[Path]:
    """Each file that is named, whatever its suffix, and each video or picture below a folder that is."""
    paths = list(paths)
    found: list[Path] = []
    unread: list[Path] = []
    for path in paths:
        if path.is_dir():
            for prefix, contents in walk(str(path)):
                if contents.problem:
                    say(contents.problem)
                for name in sorted(contents.videos + contents.others):
                    (found if name.lower().endswith(MEDIA_SUFFIXES) else unread).append(
                        path / f"{prefix}{name}"
                    )
        elif not path.exists():
            raise DfpipeError(f"{path} does not exist; give a video file or a folder of videos.")
        elif not path.name.startswith("._"):
            found.append(path)
    if names := name_files(map(str, dict.fromkeys(it for it in unread if it not in paths))):
        say(f"Not read, since they are not named as videos or pictures: {names}.")
    if not found:
        where = ", ".join(map(str, paths)) or "what was given"
        raise DfpipeError(f"There is no video in {where}; give a video file or a folder of videos.")
    return list(dict.fromkeys(found))


def is_animation(file: str) -> bool:
    """Whether it is a GIF or a WebP that moves, and so is a video. A damaged one is, to get its reason."""
    from PIL import Image

    if not file.lower().endswith((".gif", ".webp")) or not Path(file).is_file():
        return False
    try:
        with Image.open(file, formats=("GIF", "WEBP")) as image:
            return bool(getattr(image, "is_animated", False))
    except Exception:  # Pillow raises many kinds
        return True


def name_files(paths: Iterable[str]) -> str:
    """A few files of each kind, so that none hides behind thousands of another. Hidden ones are left out."""
    by_suffix = defaultdict(list)
    for path in paths:
        if not (name := path.rpartition("/")[2]).startswith("."):
            by_suffix[name.rpartition(".")[2].lower() if "." in name else ""].append(path)
    return "; ".join(map(abbreviate, by_suffix.values()))


def absolute(path: PathLike) -> Path:
    """Links keep their names, since a data set goes by the name that the user sees."""
    return Path(os.path.abspath(local_path(path)))  # noqa: PTH100


def stem(path: str) -> str:
    """The file's name without its folder and its suffix as a video or a picture."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] if name.lower().endswith(MEDIA_SUFFIXES) else name


def fold(name: str) -> str:
    """Windows and macOS ignore case in names, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()
