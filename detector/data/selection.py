"""Which videos train and which validate, with nothing shared between them or with any test set."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dfpipe.detector.leakage import Exposure
from dfpipe.errors import DfpipeError
from dfpipe.footage import Footage, find_sources, strictest_splits
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import DEFAULT_COMPRESSION, Split, Video

DEFAULT_DATASET = "ff++"
SELF_BLENDED = "self-blended"  # stands as the perturbation of a validation fake that is made up
_SIDES = {"train": "training", "val": "validation"}


@dataclass(frozen=True)
class TrainingData:
    """The videos of one run."""

    datasets: tuple[str, ...]
    methods: tuple[str, ...]
    compressions: tuple[str, ...]
    train: list[Video]
    val: list[Video]
    left_out: Counter[str]  # by reason
    sources: dict[str, str]  # by video id: the same for the same footage
    reencoded: list[Video]  # copies of the validation videos, which set the thresholds for lower qualities

    def for_inputs(self, store: Store, inputs: Sequence[str]) -> "TrainingData":
        """Without the videos that lack those arrays, as for an earlier stage that reads others."""
        train, val = (
            [it for it in side if not _why_unusable(store, it, inputs)] for side in (self.train, self.val)
        )
        narrowed = replace(self, train=train, val=val, reencoded=[])
        _require_classes(narrowed, {video.label for video in self.train})
        return narrowed

    def describe(self) -> str:
        def count(videos: list[Video]) -> str:
            labels = Counter(video.label for video in videos)
            return f"{labels['real']} real and {labels['fake']} fake videos"

        reasons = "; ".join(f"{number} {reason}" for reason, number in self.left_out.items())
        text = (
            f"{', '.join(self.datasets)}: {count(self.train)} to train on, {count(self.val)} to validate on."
        )
        return text + (f" Left out: {reasons}." if reasons else "")


def select_videos(
    store: Store,
    *,
    datasets: Sequence[str] = (),
    methods: Sequence[str] = (),
    compressions: Sequence[str] = (),
    perturbations: Sequence[str] = (),
    seen: Sequence[Exposure] = (),
    inputs: Sequence[str] = ("frames",),
    can_self_blend: bool = False,
) -> TrainingData:
    """`seen` are the videos of a run that training starts from: those it trained on cannot validate.

    `inputs` are the arrays that a video must have. Where the model `can_self_blend`, genuine videos are
    enough.
    """
    videos = [video for video in store.videos() if video.label and video.split in _SIDES]
    available = {video.dataset for video in videos if video.split == "train"}
    if not available:
        raise DfpipeError(
            f"{store.path} has no labelled training video: extract a data set that has some, such as "
            "ff++ or a folder with real/ and fake/."
        )
    default = [DEFAULT_DATASET] if DEFAULT_DATASET in available else available
    datasets = _choose("--dataset", datasets or default, {video.dataset for video in videos})
    videos = [video for video in videos if video.dataset in datasets]

    if methods:
        methods = _choose("--method", methods, {video.method for video in videos})
        videos = [video for video in videos if video.label == "real" or video.method in methods]
    if compressions or any(video.compression for video in videos):
        offered = {video.compression for video in videos}
        compressions = _choose("--compression", compressions or [DEFAULT_COMPRESSION], offered)
        videos = [video for video in videos if video.compression in (None, *compressions)]
    offered = {video.perturbation for video in videos if video.split == "train"}
    asked = _choose("`perturbations`", perturbations, offered)
    copies = [
        video
        for video in videos
        if video.split == "val" and (video.perturbation or "").startswith("reencode")
    ]
    videos = [v for v in videos if not v.perturbation or (v.split == "train" and v.perturbation in asked)]

    reasons = {video.id: _why_unusable(store, video, inputs) for video in videos}
    kept, left_out, sources = _without_leaks(
        store, [video for video in videos if not reasons[video.id]], seen
    )
    left_out.update(filter(None, reasons.values()))
    train, val = ([video for video in kept if video.split == side] for side in _SIDES)
    trained_methods = tuple(
        sorted({video.method for video in train if video.method and video.label == "fake"})
    )
    validating = {(video.dataset, video.path) for video in val}
    copies = [
        it for it in copies if (it.dataset, it.path) in validating and not _why_unusable(store, it, inputs)
    ]
    if can_self_blend and all(video.label == "real" for video in val):
        val += [replace(video, label="fake", perturbation=SELF_BLENDED) for video in val]
    selection = TrainingData(
        datasets, trained_methods, tuple(compressions), train, val, left_out, sources, copies
    )
    _require_classes(selection, {"real"} if can_self_blend else {"real", "fake"})
    return selection


def _choose(option: str, names: Iterable[str], offered: Iterable[str | None]) -> tuple[str, ...]:
    """The names as the store spells them."""
    known = sorted(filter(None, offered))
    spelling = {name.casefold(): name for name in known} | {name: name for name in known}
    chosen = set()
    for name in names:
        if not (match := spelling.get(name) or spelling.get(name.casefold())):
            other = f"give {option} one of {', '.join(known)}" if known else f"leave out {option}"
            raise DfpipeError(f"The store has no training videos of {name!r}: extract them, or {other}.")
        chosen.add(match)
    return tuple(sorted(chosen))


def _why_unusable(store: Store, video: Video, inputs: Sequence[str]) -> str | None:
    video = replace(video, perturbation=None) if video.perturbation == SELF_BLENDED else video
    reads_clips = set(inputs) != {"stills"}
    if reads_clips and not video.num_clips:
        return "with no clip"
    if "stills" in inputs and not video.num_stills:
        return "with no still" + " (extract them again, with their files at hand)" * bool(video.num_clips)
    if (reads_clips and not store.main_clips(video)) or ("stills" in inputs and not store.main_stills(video)):
        return "whose faces are too small, or show only a still picture (a poster may use up --max-clips)"
    return None


def _without_leaks(
    store: Store, videos: list[Video], seen: Sequence[Exposure]
) -> tuple[list[Video], Counter[str], dict[str, str]]:
    """The videos that may serve, the reasons why the others may not, and each video's source."""
    # Tests count in every data set, extracted yet or not.
    tests = [video for video in store.videos() if video.split == "test" and not video.perturbation]
    listed = {
        it.group for listing in store.listings().values() for it in listing.entries if it.split == "test"
    }
    held_out: list[tuple[Footage, Split | None]] = [(store.footage(video), "test") for video in tests]
    held_out += [(Footage(group), "test") for group in listed]
    val, train = ([video for video in videos if video.split == side] for side in ("val", "train"))
    held_out += [(store.footage(video), None) for video in val]
    others = [Footage(it.group, it.sha256) if it.perturbation else store.footage(it) for it in train]
    others += [it.footage for it in seen] + [Footage(video.group, video.sha256) for video in store.videos()]
    found = find_sources([footage for footage, _ in held_out], others)
    sources = dict(zip((video.id for video in val + train), found[len(held_out) - len(val) :], strict=False))
    before = zip(found[len(held_out) + len(train) :], seen, strict=False)
    trained_before = {source for source, exposure in before if exposure.use == "trained on"}
    uses = [(source, split) for source, (_, split) in zip(found, held_out, strict=False)]
    uses += [(sources[it.id], it.split) for it in val if sources[it.id] not in trained_before]
    strictest = strictest_splits(uses)
    labels = Counter(sha256 for sha256, _ in {(video.sha256, video.label) for video in videos})

    kept: dict[tuple[str | None, str | None], Video] = {}
    left_out: Counter[str] = Counter()
    for video in sorted(videos, key=lambda video: video.id):
        source = sources[video.id]
        if strictest.get(source) == "test":
            left_out["that share footage with a test video"] += 1
        elif video.split == "train" and strictest.get(source) == "val":
            left_out["that share footage with a validation video"] += 1
        elif video.split == "val" and source in trained_before:
            left_out["that the run of --init trained on"] += 1
        elif labels[video.sha256] > 1:
            left_out["that are labelled both real and fake"] += 1
        elif kept.setdefault((video.sha256, video.perturbation), video) is not video:
            left_out["that are copies of another"] += 1
    return list(kept.values()), left_out, sources


def _require_classes(selection: TrainingData, for_training: set[Any]) -> None:
    for split, videos, needed in (
        ("train", selection.train, for_training),
        ("val", selection.val, {"real", "fake"}),
    ):
        if missing := needed - {video.label for video in videos}:
            reasons = "; ".join(f"{number} {reason}" for reason, number in selection.left_out.items())
            raise DfpipeError(
                f"The store has no usable {' or '.join(sorted(missing))} {_SIDES[split]} video of "
                f"{', '.join(selection.datasets)}{f' (left out: {reasons})' if reasons else ''}, and "
                f"{_SIDES[split]} needs both classes: extract more videos of the {split} split"
                + (
                    ", or make fakes of the genuine ones with --set self_blend=1."
                    if missing == {"fake"}
                    else "."
                )
            )
