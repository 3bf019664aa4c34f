"""`dfpipe train`: from the user's options to a plan, through any earlier stages, to a finished run.

A stage is a whole run of another model in `stages/`, as FTCN is for PwTF, so that resuming spans them.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import psutil
import torch

from dfpipe.detector.data.sampler import BatchSampler, has_mask, on_device, read_batch
from dfpipe.detector.data.selection import select_videos
from dfpipe.detector.leakage import exposures
from dfpipe.detector.models import model_class
from dfpipe.detector.models.base import Config, Model
from dfpipe.detector.run_folder import (
    CHECKPOINT_FILE,
    STAGES_FOLDER,
    discard_if_unused,
    finish_run,
    lock_folder,
    reserving,
)
from dfpipe.detector.runs import RECORD_FILE, WEIGHTS_FILE, Run, SeenVideo, open_run, publish_run
from dfpipe.detector.threshold import Calibration, GenuineVideo, ScoredClip, load_calibration
from dfpipe.detector.training.checkpoint import State, save_checkpoint, write_log
from dfpipe.detector.training.config import configure
from dfpipe.detector.training.distributed import DistributedContext, init_distributed
from dfpipe.detector.training.loop import TrainingLoop
from dfpipe.detector.training.plan import Plan, claim_folder, default_folder, start_folder
from dfpipe.detector.weights import load_model, save_weights
from dfpipe.errors import DfpipeError, WriteError
from dfpipe.options import TrainOptions
from dfpipe.pipeline.store.reader import Store, open_store
from dfpipe.records import Split, Video

RECORD_BYTES = 16_000  # that a run keeps of each video, at most
SAMPLE_CLIPS = 16  # that a model sees before training


def train_run(options: TrainOptions) -> Run:
    """Trains on the store's training videos, and keeps the epoch that does best on its validation videos."""
    store, start = open_store(options.store), open_run(options.init) if options.init else None
    model, resume, overwrite = options.model, options.resume, options.overwrite
    if options.seed >= 2**63:
        raise DfpipeError(f"--seed is {options.seed}: give one of up to 18 digits.")
    context = init_distributed(options.device)
    with ExitStack() as stack:
        if model is None:
            model, hardware = ("pwtf", "a GPU") if context.device.type == "cuda" else ("spectral", "a CPU")
            context.say(f"Training the {model} model, the default on {hardware}; --model chooses another.")
        settings = configure(
            model, options.size, options.config, options.epochs, start, gpu=context.device.type == "cuda"
        ).completed()
        selection = select_videos(
            store,
            datasets=options.dataset,
            methods=options.method,
            compressions=options.compression,
            perturbations=settings.perturbations,
            seen=[*exposures(start, store)] if start else (),
        )
        plan = Plan(store, selection, model, options.size, settings, options.seed, options.pretrained, start)
        _check(plan, context)
        context.say(selection.describe())

        def claim() -> tuple[Path, Path, bool]:
            folder = Path(options.out or default_folder(plan, resume=resume, overwrite=overwrite))
            return folder, *claim_folder(folder, plan, resume=resume, overwrite=overwrite)

        folder, place, resuming = context.on_main(claim)
        if resuming and (place / RECORD_FILE).exists():
            context.say(f"{folder} is already finished.")
            return context.on_main(lambda: finish_run(place, folder))
        # Training seeds torch's generator, which the caller may be using too.
        stack.enter_context(torch.random.fork_rng([context.device] if context.device.type == "cuda" else []))
        stack.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True))
        network = _build(plan, context)  # before anything is removed, since fetching weights may fail

        def take() -> None:
            stack.callback(lock_folder(folder).release)
            stack.callback(discard_if_unused, folder)
            if claim_folder(folder, plan, resume=resume, overwrite=overwrite) != (place, True):
                start_folder(place, plan)

        context.on_main(take)
        _train(network, plan, place, context)
        run = context.on_main(lambda: finish_run(place, folder))
        context.say(
            f"Kept epoch {run.epoch} of {model}, with validation AUC {run.validation_auc:.3f}, in {folder}."
        )
        if calibration := load_calibration(folder):
            context.say(calibration.describe())
        return run


def _check(plan: Plan, context: DistributedContext) -> None:
    for config in (plan.config, *plan.config.stages().values()):
        if config.batch_size < context.world_size:
            raise DfpipeError(
                f"{context.world_size} processes cannot share a batch of {config.batch_size}: raise "
                "batch_size."
            )
    with torch.device("meta"):
        needed = 4 * sum(
            it.nbytes for it in model_class(plan.model)(plan.config).parameters() if it.requires_grad
        )
    if needed > psutil.virtual_memory().total:
        raise DfpipeError(
            f"This {plan.model} would need {needed / 1e9:.0f} GB to train: make it smaller in --config."
        )
    if plan.init:
        plan.init.require_settings(plan.store.settings)


def _build(plan: Plan, context: DistributedContext) -> Model:
    """The model as training finds it, but for the stages that are still to be trained."""
    torch.manual_seed(plan.seed)
    model = model_class(plan.model)(plan.config)
    if not (plan.init and plan.init.model == plan.model):
        if plan.pretrained:
            model.load_pretrained()
        sample = BatchSampler(
            plan.selection.train, batch_size=SAMPLE_CLIPS, seed=plan.seed, flip=False
        ).epoch(0)[0]
        model.adapt(on_device(read_batch(plan.store, sample, model.inputs), torch.device("cpu")))
    if plan.init:
        _take_weights(model, plan, plan.init)
    if "mask" in model.training_inputs():
        fakes = [video for video in plan.selection.train if video.label == "fake"]
        if bare := sum(not any(map(has_mask, plan.store.main_clips(video))) for video in fakes):
            context.say(
                f"{bare} of {len(fakes)} training fakes have no mask, and train on the classification loss "
                "alone. `dfpipe extract --masks` adds masks to fakes whose original is at hand."
            )
    return model


def _take_weights(model: Model, plan: Plan, run: Run) -> None:
    trained = load_model(run)
    try:
        if run.model == plan.model:
            model.load_state_dict(trained.state_dict())
        else:
            model.start_from(trained)
    except RuntimeError as error:  # torch's word for a state dict that does not fit
        raise DfpipeError(
            f"The weights of {run.path} do not fit this {plan.model}: leave its shape out of --config."
        ) from error


def _train(model: Model, plan: Plan, folder: Path, context: DistributedContext) -> Run:
    parents = [plan.init] if plan.init else []
    if not (plan.init and plan.init.model == plan.model):
        for name, config in plan.config.stages().items():
            if not (plan.init and plan.init.model == name):
                parents.append(_stage(plan, name, config, folder / STAGES_FOLDER / name, context))
                _take_weights(model, plan, parents[-1])
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    with (
        reserving(folder, weights + RECORD_BYTES * len(plan.selection.sources))
        if context.is_main
        else nullcontext()
    ):
        state = TrainingLoop(model, plan, folder, context).run()
    return context.on_main(lambda: _record(plan, state, folder, parents))


def _record(plan: Plan, state: State, folder: Path, parents: Sequence[Run]) -> Run:
    try:
        return record_run(plan, state, folder, parents)
    except WriteError as error:
        (folder / WEIGHTS_FILE).unlink(missing_ok=True)  # the checkpoint holds them, and may need their room
        with suppress(WriteError):  # an earlier checkpoint then stays
            save_checkpoint(folder, state, None)
        kept = (
            "which goes on from its checkpoint"
            if (folder / CHECKPOINT_FILE).exists()
            else "which must start again"
        )
        raise WriteError(f"{str(error).removesuffix('.')} with --resume, {kept}.") from error


def _stage(parent: Plan, name: str, config: Config, folder: Path, context: DistributedContext) -> Run:
    if context.on_main((folder / RECORD_FILE).exists):
        return open_run(folder)
    context.say(
        f"{parent.model} starts from a trained {name}, so that comes first; --init RUN takes one instead."
    )
    plan = replace(parent, model=name, config=config, init=None)
    context.on_main(lambda: folder.mkdir(parents=True, exist_ok=True))
    return _train(_build(plan, context), plan, folder, context)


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
