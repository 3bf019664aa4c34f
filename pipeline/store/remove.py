"""`dfpipe remove`: takes a data set, or some of its perturbed copies, out of a store.

The rows go first, then the pixels that nothing else uses, and the catalogue last. So a kill leaves a store
that opens, and the same command finishes the work.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import click
from rich.filesize import decimal

from dfpipe.errors import DfpipeError
from dfpipe.options import RemoveOptions
from dfpipe.pipeline.extraction.refresh import Catalogue
from dfpipe.pipeline.store import claims, index, listings, root
from dfpipe.pipeline.store import videos as stored_videos
from dfpipe.pipeline.store.reader import open_store
from dfpipe.pipeline.store.staging import Staging
from dfpipe.pipeline.video.perturbations import LEVELS, parse_perturbations
from dfpipe.terminal import abbreviate, printable, progress

_ALL_PERTURBATIONS = parse_perturbations(f"{kind}:all" for kind in LEVELS)


@dataclass(frozen=True)
class Removal:
    """What `remove` took out of a store."""

    store: Path
    dataset: str
    perturbations: list[str]  # none where the whole data set goes
    num_videos: int  # once for each perturbation
    num_shared: int  # of those, the ones whose pixels stay, since another data set uses them
    num_bytes: int  # freed
    is_done: bool = False  # False where the user said no

    def describe(self) -> str:
        if not self.is_done:
            return "Nothing was removed."
        return f"Removed {self._subject()}, which freed {decimal(self.num_bytes)}.{self._shared()}"

    def question(self) -> str:
        return f"Removing {self._subject()} frees {decimal(self.num_bytes)}.{self._shared()} Remove them?"

    def _subject(self) -> str:
        under = f" under {abbreviate(self.perturbations)}" if self.perturbations else ""
        return f"{self.num_videos:,} videos of {self.dataset}{under} from {self.store}"

    def _shared(self) -> str:
        return f" The pixels of {self.num_shared:,} stay, since other data sets use them." * bool(
            self.num_shared
        )


def remove(options: RemoveOptions) -> Removal:
    store = open_store(options.store).path
    dataset = _stored_name(store, str(options.dataset))
    asked = parse_perturbations(options.perturb)
    if set(asked) >= set(parse_perturbations(["all"])):  # for `extract`, that leaves some kinds out
        asked = _ALL_PERTURBATIONS
    plan = _Plan(store, dataset, asked)
    is_rerun = any(key[0] == dataset and key[2] in asked for key in index.read_removed(store))
    if asked and not (plan.rows or plan.folders or is_rerun):
        has = sorted({key[2] for key in index.read(store) if key[0] == dataset and key[2]})
        remedy = f"choose from {', '.join(has)}" if has else "it has no perturbed copies at all"
        raise DfpipeError(f"{store} has no videos of {dataset} under {abbreviate(asked)}: {remedy}.")
    if not (options.yes or _is_confirmed(plan.removal())):
        return Removal(store, dataset, asked, 0, 0, 0)

    parts = {claims.part_name(dataset, it) for it in asked or ["", *_ALL_PERTURBATIONS]}
    with root.open_for_writing(store) as stage, claims.removing(stage, parts | plan.keys) as claimed:
        if parts & claimed:
            raise DfpipeError(
                f"Another command is extracting those videos of {dataset} into {store}: let it finish or "
                "stop it, and then remove them."
            )
        # Other commands may have come to use some of the pixels while the user thought.
        plan = _Plan(store, dataset, asked, only=plan.keys - claimed)
        removal = plan.removal()
        plan.carry_out(stage)
    return replace(removal, is_done=True)


def _is_confirmed(removal: Removal) -> bool:
    try:
        return click.confirm(printable(removal.question()), err=True)
    except click.Abort:  # Ctrl-C, or a script with nobody to answer
        raise DfpipeError(
            "Nothing was removed, since no answer came: add --yes to skip the question."
        ) from None


def _stored_name(store: Path, typed: str) -> str:
    catalogue = Catalogue(store)
    if listing := catalogue.stored.get(typed) or catalogue.lookup(typed):
        return listing.name
    has = f"choose from {', '.join(sorted(catalogue.stored))}" if catalogue.stored else "it is empty"
    raise DfpipeError(f"{store} has no data set {typed}: {has}.")


class _Plan:
    """The rows that go, and the folders that no other row uses. `only` limits those by their keys."""

    def __init__(
        self, store: Path, dataset: str, perturbations: list[str], only: Collection[str] | None = None
    ) -> None:
        self._store, self._dataset, self._perturbations = store, dataset, perturbations
        rows = index.read(store)
        self.rows = {
            key: row
            for key, row in rows.items()
            if key[0] == dataset and (not perturbations or key[2] in perturbations)
        }
        in_use = {row.pixel_key(key[2]) for key, row in rows.items() if key not in self.rows}
        # By the files' hashes, this also finds what a killed `remove` or `extract` left with no row.
        own = {row.sha256 for key, row in (index.read_removed(store) | rows).items() if key[0] == dataset}
        files = {stored_videos.pixel_key(sha256, None, 1) for sha256 in own}
        tails = {stored_videos.pixel_key("", it, 1) for it in perturbations}
        self.folders: list[Path] = []
        self.keys: set[str] = set()
        for key, extents in stored_videos.all_extents(store).items():
            file, *rest = key.split("-")
            is_asked = file in files and (not tails or not tails.isdisjoint(rest))
            if is_asked and key not in in_use and (only is None or key in only):
                self.keys.add(key)
                self.folders += (store / stored_videos.folder_name(key, extent) for extent in extents)
        self._in_use = in_use

    def removal(self) -> Removal:
        shared = sum(
            bool(row.sha256) and row.pixel_key(key[2]) in self._in_use for key, row in self.rows.items()
        )
        found = sorted({key[2] for key in self.rows}) if self._perturbations else []
        num_bytes = sum(map(_size, self.folders))
        return Removal(
            self._store, self._dataset, found or self._perturbations, len(self.rows), shared, num_bytes
        )

    def carry_out(self, stage: Staging) -> None:
        # Two revisions on, to outrank what a command that has read the old row may yet write.
        index.append(stage, {key: row.emptied(index.REMOVED, revisions=2) for key, row in self.rows.items()})
        with progress("Removing", len(self.folders), "videos") as meter:
            for folder in self.folders:
                stage.remove(folder)
                meter.advance()
        index.compact(stage)
        if not self._perturbations:
            listings.remove(stage, self._dataset)


def _size(folder: Path) -> int:
    with suppress(FileNotFoundError):  # a running `extract` has replaced it
        return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return 0
