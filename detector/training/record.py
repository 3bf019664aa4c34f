"""Turning a finished loop into a run: the best weights, the threshold, and every video that shaped them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from dfpipe.detector.data.selection import SELF_BLENDED
from dfpipe.detector.quality import face_quality
from dfpipe.detector.run_folder import CHECKPOINT_FILE
from dfpipe.detector.runs import Run, SeenVideo, publish_run
from dfpipe.detector.scoring import video_score
from dfpipe.detector.threshold import Calibration, GenuineVideo, ScoredVersion, load_calibration
from dfpipe.detector.training.checkpoint import State, write_log
from dfpipe.detector.training.plan import Plan
from dfpipe.detector.training.validation import Scores
from dfpipe.detector.weights import save_weights
from dfpipe.records import Video


def record_run(plan: Plan, state: State, scores: Scores, folder: Path, parents: Sequence[Run]) -> Run:
    """`parents` are the runs whose weights it started from: what they have seen, it has seen."""
    data = plan.selection
    assert state.best
    save_weights(state.best_weights, folder)
    validating = {video.sha256 for video in data.val}
    chose = [
        it for it in parents if any(seen.role == "val" and seen.sha256 in validating for seen in it.videos)
    ]
    checkpoints = math.prod(
        [sum("val_auc" in line for line in state.log), *(it.num_checkpoints for it in chose)]
    )
    _calibration(plan, scores, parents, checkpoints).save(folder)
    write_log(folder, state)

    inherited = [replace(video, score=None) for parent in parents for video in parent.videos]
    own = [_seen(plan, video, "train") for video in data.train if not video.perturbation]
    own += [
        _seen(plan, video, "val", video_score(scores[video.id]))
        for video in data.val
        if not video.perturbation
    ]
    videos = {(video.id, video.sha256, video.role): video for video in inherited + own}
    run = Run(
        path=folder,
        model=plan.model,
        size=plan.size,
        config=plan.config.model_dump(mode="json"),
        inputs=tuple(plan.kind.inputs),
        settings=plan.store.settings,
        seed=plan.seed,
        store=plan.store.path.resolve(),
        datasets=tuple(sorted({*data.datasets, *(name for run in parents for name in run.datasets)})),
        methods=tuple(sorted({*data.methods, *(name for run in parents for name in run.methods)})),
        compressions=data.compressions,
        seen_splits={name: splits for parent in parents for name, splits in parent.seen_splits.items()},
        started_from=plan.init.reference if plan.init else None,
        code=plan.code,
        epoch=state.best_epoch,
        validation_auc=state.best.auc,
        checkpoints=checkpoints,
    )
    run = publish_run(run, videos.values())
    (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    return run


def _calibration(plan: Plan, scores: Scores, parents: Sequence[Run], checkpoints: int) -> Calibration:
    store, data = plan.store, plan.selection
    copies: dict[str | None, list[Video]] = {}
    for video in data.reencoded:
        copies.setdefault(video.sha256, []).append(video)

    def versions(video: Video) -> list[ScoredVersion]:
        own = [video, *copies.get(video.sha256, ())]
        return [ScoredVersion(clips=scores[it.id], quality=face_quality(store.main_stills(it))) for it in own]

    reals = [video for video in data.val if video.label == "real"]
    earlier = {
        it.sha256: it
        for old in map(load_calibration, parents)
        if old
        for it in old.videos + old.earlier_videos
    }
    return Calibration(
        data=f"the validation split of {', '.join(data.datasets)}",
        videos=[
            GenuineVideo.of(it.id, store.footage(it), versions(it), source=data.sources[it.id])
            for it in reals
        ],
        earlier_videos=[earlier[sha256] for sha256 in earlier if all(it.sha256 != sha256 for it in reals)],
        false_alarms=plan.config.false_alarms,
        checkpoints=checkpoints,
        fakes=[versions(it) for it in data.val if it.label == "fake" and it.perturbation != SELF_BLENDED],
    )


def _seen(plan: Plan, video: Video, role: Literal["train", "val"], score: float | None = None) -> SeenVideo:
    assert video.label and video.sha256
    fingerprint = plan.store.fingerprint(video)
    return SeenVideo(
        video.id, video.dataset, video.path, video.label, video.sha256, video.group, role, fingerprint, score
    )
