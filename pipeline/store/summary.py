"""What a store holds, counted for `info` and for the end of `extract`."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.table import Table

from dfpipe.options import InfoOptions
from dfpipe.pipeline.store.reader import open_store
from dfpipe.pipeline.store.sheet import write_sheet
from dfpipe.pipeline.store.verify import restore_from_spares, verify_store
from dfpipe.records import EXTRACTOR, Settings, Video
from dfpipe.terminal import abbreviate, printable, results, show

if TYPE_CHECKING:
    from dfpipe.pipeline.extraction.run import Extraction
    from dfpipe.pipeline.masks.extract import MaskSummary


@dataclass(frozen=True)
class StoreInfo:
    path: Path
    settings: Settings
    videos: list[Video]
    damaged: list[Video]  # found by verifying
    restored: list[Path]  # from their spare copies

    def as_dict(self) -> dict[str, Any]:
        names = sorted({video.dataset for video in self.videos})
        return {
            "store": str(self.path),
            "settings": asdict(self.settings),
            **_counts(self.videos),
            "datasets": {name: _counts([v for v in self.videos if v.dataset == name]) for name in names},
            "parts": _parts(self.videos),
            "damaged": [video.id for video in self.damaged],
            "restored": [str(file) for file in self.restored],
        }

    def show(self) -> None:
        show(f"{self.path}: {self.settings}")
        parts = _parts(self.videos)
        columns = [
            name for name in (parts[0] if parts else ()) if any(part[name] is not None for part in parts)
        ]
        table = Table(*columns, box=None, pad_edge=False)
        for column in table.columns:
            column.overflow = "fold"
            column.justify = "right" if column.header in ("real", "fake", "unlabelled", "clips") else "left"
        for part in parts:
            table.add_row(*("-" if part[name] is None else printable(part[name]) for name in columns))
        results.print(table)
        _show_statuses(self.videos)
        for video in self.damaged:
            show(f"damaged: {video.id}")
        for file in self.restored:
            show(f"restored: {file}")


def describe_store(options: InfoOptions) -> StoreInfo:
    restored = restore_from_spares(open_store(options.store).path) if options.verify else []
    damaged = verify_store(open_store(options.store)) if options.verify else []
    store = open_store(options.store)
    if options.sheet:
        write_sheet(store, Path(options.sheet))
    return StoreInfo(store.path, store.settings, store.videos(), damaged, restored)


def show_extraction(extraction: "Extraction", *, dry_run: bool) -> None:
    counts = f"{extraction.num_missing} of {extraction.num_wanted} videos"
    if dry_run:
        show(f"{extraction.dataset}: {counts} to extract into {extraction.store}: {extraction.estimate}.")
    else:
        old = f", {extraction.num_lacking_stills} of them only their stills" * bool(
            extraction.num_lacking_stills
        )
        show(f"{extraction.dataset}: {counts} were missing from {extraction.store}{old}.")
        _show_statuses(extraction.videos)
        if extraction.masks:
            _show_masks(extraction.masks)


def _show_masks(masks: "MaskSummary") -> None:
    num_with = len(masks.complete) + sum(map(len, masks.partial.values()))
    total = num_with + sum(map(len, masks.without.values()))
    show(
        f"{num_with} of {total} fakes have masks; {masks.num_compared} were compared with their originals now"
    )
    for kind, by_reason in {"lack some": masks.partial, "have none": masks.without}.items():
        for reason, names in by_reason.items():
            show(f"{len(names):>7} {kind}: {reason} ({abbreviate(names)})")


def _counts(videos: list[Video]) -> dict[str, Any]:
    return {
        "videos": len(videos),
        "clips": sum(video.num_clips for video in videos),
        "stills": sum(video.num_stills for video in videos),
        "dropped_clips": _dropped_clips(videos),
        "extractors": Counter(video.extractor for video in videos if video.folder),
        "labels": Counter(video.label or "unlabelled" for video in videos),
        "statuses": Counter(video.status for video in videos),
        "reasons": Counter(video.reason for video in videos if video.reason),
    }


def _dropped_clips(videos: list[Video]) -> Counter[str]:
    dropped: Counter[str] = Counter()
    for causes in filter(None, (video.dropped_clips for video in videos)):
        dropped.update(causes)
    return dropped


def _parts(videos: list[Video]) -> list[dict[str, Any]]:
    parts: dict[tuple[str | None, ...], dict[str, int]] = {}
    for video in videos:
        key = video.dataset, video.compression, video.perturbation, video.split
        counts = parts.setdefault(key, {"real": 0, "fake": 0, "unlabelled": 0, "clips": 0})
        counts[video.label or "unlabelled"] += 1
        counts["clips"] += video.num_clips
    names = "dataset", "compression", "perturbation", "split"
    order = sorted(parts, key=lambda key: [name or "" for name in key])
    return [dict(zip(names, key, strict=True)) | parts[key] for key in order]


def _show_statuses(videos: list[Video]) -> None:
    counts = _counts(videos)
    show(f"videos: {len(videos)}, clips: {counts['clips']}, stills: {counts['stills']}")
    for (status, reason), count in Counter((video.status, video.reason) for video in videos).most_common():
        line = f"{count:>7} {status}"
        if reason:
            names = [video.id for video in videos if (video.status, video.reason) == (status, reason)]
            line += f": {reason} ({abbreviate(names)})"
        show(line)
    if dropped := counts["dropped_clips"]:
        causes = ", ".join(f"{count} at {cause}" for cause, count in dropped.most_common())
        show(f"clips that were begun and dropped: {dropped.total()} ({causes})")
    if set(extractors := counts["extractors"]) - {EXTRACTOR}:
        made = " and ".join(f"{count} videos by extractor {it}" for it, count in sorted(extractors.items()))
        start = "Extractors are mixed" if len(extractors) > 1 else f"Today's extractor is {EXTRACTOR}"
        show(f"{start}: {made}. `dfpipe extract --redo` makes the older ones again.")
