"""Which videos a `--split`, and any list of names in `--videos`, stand for."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast, get_args

from dfpipe.detector.runs import Run
from dfpipe.errors import DfpipeError
from dfpipe.records import DEFAULT_COMPRESSION, Entry, Listing
from dfpipe.tables import PATH_HEADERS, find_table, read_text

Part = Literal["test", "val", "train", "all"]
NAME_HEADERS = [
    name + plural for name in (*PATH_HEADERS, "name", "videoid", "fileid", "id") for plural in ("", "s")
]
_LABEL_IN_FRONT = re.compile(r"^[01]\s+(?=\S+/)")  # Celeb-DF's list
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,3}$")


@dataclass(frozen=True)
class TestSet:
    """The videos of one row of the report, whether or not they have been extracted."""

    key: str  # in metrics.json
    listing: Listing
    part: Part
    compression: str | None
    entries: list[Entry]  # found on disk
    listed: dict[str, int]  # by class, under "real" and "fake"; "unlabelled" where it is not known
    max_clips: int | None  # of a face, by the protocol; 0 is all, and None whatever the store has
    is_protocol: bool  # rather than another part, or a list of names
    absent_names: list[str]  # of the list of names


def parse_split(typed: str) -> tuple[str, Part | None]:
    """`NAME` or `NAME:PART`, as the data set and the part."""
    name, colon, part = typed.rpartition(":")
    if not colon or "/" in part or "\\" in part:
        return typed, None
    if part.lower() not in get_args(Part):
        raise DfpipeError(f"The split {typed} has no part {part!r}: choose from {', '.join(get_args(Part))}.")
    return name, cast(Part, part.lower())


def select(
    typed: str,
    listing: Listing,
    runs: Sequence[Run],
    *,
    compressions: Sequence[str] = (),
    names: Sequence[str] | None = None,
) -> list[TestSet]:
    """One selection for each compression. The first has the split as typed for its key."""
    trained_on = any(video.dataset == listing.name for run in runs for video in run.videos)
    asked = parse_split(typed)[1]
    protocol_part: Part = "test" if listing.official_split or trained_on else "all"
    part = asked or protocol_part
    in_part = [entry for entry in listing.entries if part in ("all", entry.split)]
    if not in_part:
        raise DfpipeError(
            f"No {part} video of {listing.name} is in {listing.root}: "
            f"add them, or score those that are there with --split {listing.name}:all."
        )
    # Without an official split, the size of the data set is not the size of a part that we made.
    is_protocol = part == ("test" if listing.official_split else "all")
    selections: list[TestSet] = []
    for compression in _compressions(listing.name, in_part, compressions):
        entries = [entry for entry in in_part if entry.compression in (None, compression)]
        absent: list[str] = []
        if names is not None:
            entries, absent = match_names(names, entries)
            if not entries:
                raise DfpipeError(
                    f"None of the {len(names)} names in --videos, such as {names[0]!r}, is a video of "
                    f"{typed}: give one file name a line, and the split that holds them."
                )
        whole = is_protocol and names is None
        selections.append(
            TestSet(
                key=f"{typed}@{compression}" if selections else typed,
                listing=listing,
                part=part,
                compression=compression,
                entries=entries,
                listed=_listed(entries, listing.protocol if whole else {}, len(absent)),
                max_clips=listing.test_max_clips if part == protocol_part else None,
                is_protocol=whole,
                absent_names=absent,
            )
        )
    return selections


def _compressions(dataset: str, entries: list[Entry], asked: Sequence[str]) -> Sequence[str | None]:
    found = sorted({entry.compression for entry in entries if entry.compression})
    if not found:
        return [None]
    if not asked and len(found) == 1:
        return found
    wanted = list(dict.fromkeys(asked)) or [DEFAULT_COMPRESSION]
    for compression in wanted:
        if compression not in found:
            raise DfpipeError(
                f"These videos of {dataset} were not found at {compression}: "
                f"choose from {', '.join(found)} with --compression."
            )
    return wanted


def _listed(entries: list[Entry], protocol: dict[str, int], num_absent: int) -> dict[str, int]:
    labels = [entry.label for entry in entries]
    reals = protocol.get("real", 0)
    return {
        "real": max(reals, labels.count("real")),
        "fake": max(sum(protocol.values()) - reals, labels.count("fake")),
        "unlabelled": labels.count(None) + num_absent,
    }


def read_names(path: Path) -> list[str]:
    """One name a line, or a table with a column headed `path`, `filename`, `video` or `name`."""
    if not path.exists():
        raise DfpipeError(f"{path} does not exist: check --videos.")
    text = read_text(path)
    if table := find_table(path, text, NAME_HEADERS):
        column = next(table.headers.index(header) for header in NAME_HEADERS if header in table.headers)
        names = [cells[column] for _, cells in table.rows if len(cells) > column]
    else:
        names = [_LABEL_IN_FRONT.sub("", line.strip().strip(",;").strip('"')) for line in text.splitlines()]
    names = [name for name in names if not name.startswith("#")]
    if not any(names):
        raise DfpipeError(f"{path} has no names: give one file name a line.")
    return [name for name in names if name]


def match_names(names: Sequence[str], entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """The entries that the names stand for, and the names that stand for none.

    A name is a path or its end, with or without the extension, so `000_003` is that fake by every method.
    """
    by_stem = defaultdict(list)
    for entry in entries:
        path = _plain(entry.path)
        by_stem[path.rpartition("/")[2]].append((path, entry.path))
    chosen, absent = set(), []
    for name, typed in {_plain(name): name for name in names}.items():
        candidates = by_stem.get(name.rpartition("/")[2], [])
        matches = [path for plain, path in candidates if plain.endswith(name)]
        matches = matches or [path for plain, path in candidates if name.endswith(plain)]
        chosen.update(matches)
        if not matches:
            absent.append(typed)
    return [entry for entry in entries if entry.path in chosen], absent


def _plain(name: str) -> str:
    return "/" + _EXTENSION.sub("", name.strip().lower().replace("\\", "/").removeprefix("./"))
