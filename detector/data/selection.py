"""Which videos train and which validate, with nothing shared between them or with any test set."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dfpipe.detector.leakage import Exposure
from dfpipe.errors import DfpipeError
from dfpipe.footage import Footage, find_sources, strictest_splits
from dfpipe.pipeline.faces.people import is_still
from dfpipe.pipeline.store.reader import Store
from dfpipe.records import DEFAULT_COMPRESSION, Split, Video

DEFAULT_DATASET = "ff++"
_SIDES = {"train": "training", "val": "validation"}


@dataclass(frozen=True)
class TrainingData:
    datasets: tuple[str, ...]
    methods: tuple[str, ...]
    compressions: tuple[str, ...]
    train: list[Video]
    val: list[Video]
    left_out: Counter[str]  # by reason
    sources: dict[str, str]  # by video id: the same for the same footage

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
) -> TrainingData:
    """`seen` are the videos of a run that training starts from: those it trained on cannot validate."""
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
    videos = [v for v in videos if not v.perturbation or (v.split == "train" and v.perturbation in asked)]

    kept, left_out, sources = _without_leaks(store, videos, seen)
    if posters := {video.id for video in kept if _may_show_only_a_poster(store, video)}:
        left_out["fakes whose first clips show only a still picture (raise --max-clips)"] = len(posters)
        kept = [video for video in kept if video.id not in posters]
    train, val = ([video for video in kept if video.split == side] for side in _SIDES)
    trained_methods = tuple(
        sorted({video.method for video in train if video.method and video.label == "fake"})
    )
    selection = TrainingData(datasets, trained_methods, tuple(compressions), train, val, left_out, sources)
    _require_both_classes(selection)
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


def _may_show_only_a_poster(store: Store, video: Video) -> bool:
    """A poster can use up `--max-clips` before the forged face comes in."""
    cut_short = not str(video.folder).endswith(".all")
    return video.label == "fake" and video.split == "train" and cut_short and is_still(store.clips(video))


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
    uses += [
        (sources[it.id], it.split) for it in val if it.num_clips and sources[it.id] not in trained_before
    ]
    strictest = strictest_splits(uses)
    labels = Counter(sha256 for sha256, _ in {(video.sha256, video.label) for video in videos})

    kept: dict[tuple[str | None, str | None], Video] = {}
    left_out: Counter[str] = Counter()
    for video in sorted(videos, key=lambda video: video.id):
        source = sources[video.id]
        if not video.num_clips:
            left_out["with no clip"] += 1
        elif strictest.get(source) == "test":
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


def _require_both_classes(selection: TrainingData) -> None:
    for split, videos in (("train", selection.train), ("val", selection.val)):
        if missing := {"real", "fake"} - {video.label for video in videos}:
            reasons = "; ".join(f"{number} {reason}" for reason, number in selection.left_out.items())
            raise DfpipeError(
                f"The store has no usable {' or '.join(sorted(missing))} {_SIDES[split]} video of "
                f"{', '.join(selection.datasets)}{f' (left out: {reasons})' if reasons else ''}, and "
                f"{_SIDES[split]} needs both classes: extract more videos of the {split} split."
            )
