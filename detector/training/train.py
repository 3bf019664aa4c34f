"""`dfpipe train`: from the user's options to a plan, through any earlier stages, to a finished run.

A stage is a whole run of another model in `stages/`, as FTCN is for PwTF, so that resuming spans them.
"""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import torch

from dfpipe.detector.data.batches import has_mask, on_device, read_batch
from dfpipe.detector.data.sampler import BatchSampler
from dfpipe.detector.data.selection import select_videos
from dfpipe.detector.leakage import exposures
from dfpipe.detector.model_code import describe_code
from dfpipe.detector.models import is_custom, model_class, resolve_model
from dfpipe.detector.models.base import Config, Model
from dfpipe.detector.numerics import deterministic
from dfpipe.detector.run_folder import (
    CHECKPOINT_FILE,
    STAGES_FOLDER,
    discard_if_unused,
    finish_run,
    lock_folder,
    reserving,
)
from dfpipe.detector.runs import RECORD_FILE, WEIGHTS_FILE, Run, open_run, open_runs
from dfpipe.detector.threshold import load_calibration
from dfpipe.detector.training.checkpoint import State, save_checkpoint
from dfpipe.detector.training.config import configure
from dfpipe.detector.training.distributed import DistributedContext, join_processes
from dfpipe.detector.training.fitting import fit_at_once
from dfpipe.detector.training.loop import TrainingLoop
from dfpipe.detector.training.plan import Plan, claim_folder, default_folder, start_folder
from dfpipe.detector.training.record import record_run
from dfpipe.detector.training.validation import Scores
from dfpipe.detector.weights import load_model
from dfpipe.errors import DfpipeError, DownloadError, WriteError
from dfpipe.options import TrainOptions
from dfpipe.pipeline.store.reader import Store, open_store

RECORD_BYTES = 16_000  # that a run keeps of each video, at most
SAMPLE_CLIPS = 16  # that a model sees before training


def train_run(options: TrainOptions) -> Run:
    """Trains on the store's training videos, and keeps the epoch that does best on its validation videos."""
    resume, overwrite = options.resume, options.overwrite
    if options.seed >= 2**63:
        raise DfpipeError(f"--seed is {options.seed}: give one of up to 18 digits.")
    with ExitStack() as stack:
        context = stack.enter_context(join_processes(options.device))
        plan = _plan(options, context)
        _check(plan, context)
        context.say(plan.selection.describe())

        def claim() -> tuple[Path, Path, bool]:
            folder = Path(options.out or default_folder(plan, resume=resume, overwrite=overwrite))
            return folder, *claim_folder(folder, plan, resume=resume, overwrite=overwrite)

        folder, place, resuming = context.on_main(claim)
        if resuming and (place / RECORD_FILE).exists():
            context.say(f"{folder} is already finished.")
            return context.on_main(lambda: finish_run(place, folder))
        # Training seeds torch's generator, which the caller may be using too.
        stack.enter_context(torch.random.fork_rng([context.device] if context.device.type == "cuda" else []))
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
            f"Kept epoch {run.epoch} of {plan.model}, with validation AUC {run.validation_auc:.3f}, in "
            f"{folder}."
        )
        if calibration := load_calibration(run):
            context.say(calibration.describe())
        return replace(run, custom=options.model if run.code else None)


def _plan(options: TrainOptions, context: DistributedContext) -> Plan:
    store, model = open_store(options.store), options.model
    start = open_run(options.init) if options.init else None
    if start and start.code:
        [start] = open_runs([start], [model] if model else [])
    size = options.size or (start.size if start else "paper")
    if model is None and start:
        model = start.model
    elif model is None:
        model, where = _default_model(options, store, context)
        context.say(f"Training the {model} model, the default {where}; --model chooses another.")
    name, kind = resolve_model(model)
    code = describe_code(model) if is_custom(model) else None
    start = replace(start, model=name) if start and start.code else start  # its file may have been renamed
    config = configure(name, kind, size, options, start).completed()
    selection = select_videos(
        store,
        datasets=options.dataset,
        methods=options.method,
        compressions=options.compression,
        perturbations=config.perturbations,
        seen=[*exposures(start, store)] if start else (),
        inputs=["stills"] if kind.scores_stills() else kind.inputs,
        can_self_blend=config.self_blend > 0,
    )
    return Plan(store, selection, name, kind, size, config, options.seed, options.pretrained, start, code)


def _default_model(options: TrainOptions, store: Store, context: DistributedContext) -> tuple[str, str]:
    """The best model that can be trained here in good time, and words for where that is."""
    if context.device.type == "cuda":
        return "pwtf", "on a GPU"
    if options.size == "tiny" or not options.pretrained:
        return "spectral", "on a CPU for a tiny network or random weights"
    if any(it.num_clips and not it.num_stills for it in store.videos()):
        return "spectral", "on a CPU where videos lack their stills"
    return "builtin", "on a CPU"


def _check(plan: Plan, context: DistributedContext) -> None:
    for config in (plan.config, *plan.config.stages().values()):
        if config.batch_size < context.world_size:
            raise DfpipeError(
                f"{context.world_size} processes cannot share a batch of {config.batch_size}: raise "
                "batch_size."
            )
    with torch.device("meta"):  # a user's own model may not allow that, and is not measured
        parameters = [] if plan.code else plan.kind.build(plan.config).parameters()
        needed = 4 * sum(it.nbytes for it in parameters if it.requires_grad)
    if needed > psutil.virtual_memory().total:
        raise DfpipeError(
            f"This {plan.model} would need {needed / 1e9:.0f} GB to train: make it smaller in --config."
        )
    if plan.init:
        plan.init.require_settings(plan.store.settings)


def _build(plan: Plan, context: DistributedContext) -> Model:
    """The model as training finds it, but for the stages that are still to be trained."""
    torch.manual_seed(plan.seed)
    model = plan.kind.build(plan.config)
    if not (plan.init and plan.init.model == plan.model):
        try:
            if plan.pretrained:
                model.load_pretrained()
        except DownloadError as error:
            raise DownloadError(f"{error} Or start from random weights with --no-pretrained.") from error
        plain = Config(batch_size=SAMPLE_CLIPS, flip=False)
        sample = BatchSampler(plan.selection.train, plain, seed=plan.seed).epoch(0)[0]
        inputs = [name for name in model.training_inputs() if name != "mask"]
        model.adapt(on_device(read_batch(plan.store, sample, inputs), torch.device("cpu")))
    if plan.code and not any(parameter.requires_grad for parameter in model.parameters()):
        raise DfpipeError(f"{plan.code.name} has no parameter to train.")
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
    if not (plan.init or context.on_main((folder / CHECKPOINT_FILE).exists)):
        fit_at_once(model, plan, context)
    weights = sum(tensor.nbytes for tensor in model.saved_weights().values())
    with (
        reserving(folder, weights + RECORD_BYTES * len(plan.selection.sources))
        if context.is_main
        else nullcontext(),
        deterministic() if plan.config.deterministic else nullcontext(),
    ):
        state, scores = TrainingLoop(model, plan, folder, context).run()
    return context.on_main(lambda: _record(plan, state, scores, folder, parents))


def _record(plan: Plan, state: State, scores: Scores, folder: Path, parents: Sequence[Run]) -> Run:
    try:
        return record_run(plan, state, scores, folder, parents)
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
    kind = model_class(name)
    selection = parent.selection.for_inputs(parent.store, kind.inputs)
    shared = parent.config.model_dump(include={"deterministic", "loader_workers"}, exclude_defaults=True)
    config = config.model_copy(update=shared)
    plan = replace(parent, model=name, kind=kind, config=config, selection=selection, init=None)
    context.on_main(lambda: folder.mkdir(parents=True, exist_ok=True))
    return _train(_build(plan, context), plan, folder, context)
