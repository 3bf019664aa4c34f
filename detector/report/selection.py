"""Which videos a `--split`, and any list of names in `--videos`, stand for."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, cast, get_args

from dfpipe.detector.report.names import match_names
from dfpipe.detector.runs import Run
from dfpipe.errors import DfpipeError
from dfpipe.records import DEFAULT_COMPRESSION, Entry, Listing

Part = Literal["test", "val", "train", "all"]


@dataclass(frozen=True)
class TestSet:
    """The videos of one column of the table, whether or not they have been extracted."""

    key: str  # in metrics.json
    listing: Listing
    part: Part
    compression: str | None
    entries: list[Entry]  # found on disk
    listed: dict[str, int]  # by class, under "real" and "fake"; "unlabelled" where it is not known
    max_clips: int | None  # of a face, by the protocol; 0 is all, and None whatever the store has
    is_protocol: bool  # rather than another part, or a list of names
    absent_names: list[str]  # of the list of names
    stored_as: Mapping[Path, str] = field(default_factory=dict)  # by store, where it has another name there

    def file(self, entry: Entry) -> str:
        return os.path.normpath(f"{self.listing.root}/{entry.path}")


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
