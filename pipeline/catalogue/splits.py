"""Splits by group, so that no footage is on both sides of one."""

import hashlib

from pipeline.catalogue.files import some
from pipeline.records import Entry
from pipeline.settings import Split


def hashed_split(group: str) -> Split:
    """60/20/20. It ignores the data set's name and other videos, so renaming or adding moves nothing."""
    key = group.partition("/")[2].encode(errors="surrogatepass")
    fifth = int.from_bytes(hashlib.sha256(key).digest()[:8]) % 5
    return "train" if fifth < 3 else "val" if fifth == 3 else "test"


def split_by_hash(entries: list[Entry]) -> None:
    splits = {group: hashed_split(group) for group in {entry.group for entry in entries}}
    for entry in entries:
        entry.split = splits[entry.group] if entry.label else None


def derive_validation(entries: list[Entry]) -> list[str]:
    """Where no video is for validation, a fifth of the training groups become so. Returns notes."""
    if any(entry.split == "val" for entry in entries):
        return []
    training = [entry for entry in entries if entry.split == "train"]
    groups = {group for group in {entry.group for entry in training} if hashed_split(group) == "val"}
    for entry in training:
        if entry.group in groups:
            entry.split = "val"
    return ["There is no validation part, so a fifth of the training groups serve as one."] if groups else []


def keep_groups_apart(entries: list[Entry]) -> list[str]:
    """A group in several splits stays in the latest; its other videos get none. Returns notes."""
    latest = {
        entry.group: split for split in ("train", "val", "test") for entry in entries if entry.split == split
    }
    held_out = []
    for entry in entries:
        if entry.split and entry.split != latest[entry.group]:
            entry.split = None
            held_out.append(entry.path)
    if not held_out:
        return []
    return [f"Never trained on, since a test or validation video shares their footage: {some(held_out)}."]
