"""Turning a finished loop into a run: the best weights, the threshold, and every video that shaped them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from detector.models import model_class
from detector.run_folder import CHECKPOINT_FILE
from detector.runs import Run, SeenVideo, publish_run
from detector.threshold import Calibration, GenuineVideo, ScoredClip, load_calibration
from detector.training.checkpoint import State, write_log
from detector.training.plan import Plan
from detector.weights import save_weights
from pipeline.records import Video
from pipeline.settings import Split
from pipeline.store.reader import Store


def record_run(plan: Plan, state: State, folder: Path, parents: Sequence[Run]) -> Run:
    """`parents` are the runs whose weights it started from: what they have seen, it has seen."""
    store, selection, best = plan.store, plan.selection, state.best
    assert best is not None
    save_weights(state.best_weights, folder)

    genuine = [
        GenuineVideo.of(
            video.id,
            store.footage(video),
            list(map(ScoredClip.of, store.clips(video), probabilities)),
            source=selection.sources[video.id],
        )
        for video, probabilities in zip(selection.val, best.probabilities, strict=True)
        if video.label == "real"
    ]
    calibrations = filter(None, (load_calibration(parent.path) for parent in parents))
    earlier = {video.sha256: video for old in calibrations for video in old.videos + old.earlier_videos}
    for sha256 in earlier.keys() & {video.sha256 for video in genuine}:
        del earlier[sha256]
    data = f"the validation split of {', '.join(selection.datasets)}"
    validating = {video.sha256 for video in selection.val}
    chose = [
        it for it in parents if any(seen.role == "val" and seen.sha256 in validating for seen in it.videos)
    ]
    checkpoints = math.prod(
        [sum("val_auc" in line for line in state.log), *(it.num_checkpoints for it in chose)]
    )
    Calibration(
        data=data, videos=genuine, earlier_videos=list(earlier.values()), checkpoints=checkpoints
    ).save(folder)
    write_log(folder, state)

    inherited = [replace(video, score=None) for parent in parents for video in parent.videos]
    own = [_seen(store, video, "train") for video in selection.train]
    own += [
        _seen(store, video, "val", score) for video, score in zip(selection.val, best.scores, strict=True)
    ]
    videos = {(video.id, video.sha256, video.role): video for video in inherited + own}
    seen_splits: dict[str, tuple[Split, ...]] = {}
    for parent in parents:
        seen_splits |= parent.seen_splits

    run = Run(
        path=folder,
        model=plan.model,
        size=plan.size,
        config=plan.config.model_dump(mode="json"),
        inputs=model_class(plan.model).inputs,
        settings=store.settings,
        seed=plan.seed,
        store=Path(store.path).resolve(),
        datasets=tuple(sorted({*selection.datasets, *(name for run in parents for name in run.datasets)})),
        methods=tuple(sorted({*selection.methods, *(name for run in parents for name in run.methods)})),
        compressions=selection.compressions,
        seen_splits=seen_splits,
        started_from=str(plan.init.path.resolve()) if plan.init else None,
        epoch=state.best_epoch,
        validation_auc=best.auc,
        checkpoints=checkpoints,
    )
    run = publish_run(run, videos.values())
    (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    return run


def _seen(store: Store, video: Video, role: Literal["train", "val"], score: float | None = None) -> SeenVideo:
    fingerprint = store.fingerprint(video)
    assert video.label and video.sha256
    return SeenVideo(
        video.id, video.dataset, video.path, video.label, video.sha256, video.group, role, fingerprint, score
    )
