"""`train`: from the user's options to a plan, through any earlier stages, to a finished run.

A stage is a whole run of another model in `stages/`, as FTCN is for PwTF, so that resuming spans them.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import torch

from detector.leakage import exposures
from detector.models import model_class
from detector.models.base import Config, Model
from detector.run_folder import (
    CHECKPOINT_FILE,
    STAGES_FOLDER,
    discard_if_unused,
    finish_run,
    lock_folder,
    reserving,
)
from detector.runs import RECORD_FILE, WEIGHTS_FILE, Run, Size, open_run
from detector.threshold import load_calibration
from detector.training.batches import Sampler, has_mask, on_device, read_batch
from detector.training.checkpoint import State, save_checkpoint
from detector.training.configuration import Changes, configure
from detector.training.loop import Loop
from detector.training.plan import Plan, claim_folder, default_folder, start_folder
from detector.training.record import record_run
from detector.training.selection import select_videos
from detector.training.team import Team, join_team
from detector.weights import load_model
from pipeline.errors import DfpipeError, WriteError
from pipeline.files import local_path
from pipeline.settings import Device
from pipeline.store.reader import Store, open_store

RECORD_BYTES = 16_000  # that a run keeps of each video, at most
SAMPLE_CLIPS = 16  # that a model sees before training


def train(
    store: Store | str | os.PathLike[str],
    *,
    model: str | None = None,
    datasets: Sequence[str] = (),
    methods: Sequence[str] = (),
    compressions: Sequence[str] = (),
    out: str | os.PathLike[str] | None = None,
    size: Size = "paper",
    epochs: int | None = None,
    seed: int = 0,
    resume: bool = False,
    init: Run | str | os.PathLike[str] | None = None,
    config: Changes = None,
    device: Device = "auto",
    pretrained: bool = True,
    overwrite: bool = False,
) -> Run:
    """Train a model on a store's training videos, and keep the epoch that does best on its validation videos.

    `config` is a TOML file, or a mapping with the same keys. `init` is a run of the same model to go on
    from, or of one of its stages, which is then not trained again.
    """
    store = store if isinstance(store, Store) else open_store(Path(store))
    start = None if init is None else open_run(init)
    if not 0 <= seed < 2**63:
        raise DfpipeError(f"--seed is {seed}: give 0 or more, in up to 18 digits.")
    team = join_team(device)
    with ExitStack() as stack:
        if model is None:
            model, hardware = ("pwtf", "a GPU") if team.device.type == "cuda" else ("spectral", "a CPU")
            team.say(f"Training the {model} model, the default on {hardware}; --model chooses another.")
        settings = configure(model, size, config, epochs, start, gpu=team.device.type == "cuda").completed()
        selection = select_videos(
            store,
            datasets=_names(datasets),
            methods=_names(methods),
            compressions=_names(compressions),
            perturbations=settings.perturbations,
            seen=[*exposures(start, store)] if start else (),
        )
        plan = Plan(store, selection, model, size, settings, seed, pretrained, start)
        _check(plan, team)
        team.say(selection.describe())

        def claim() -> tuple[Path, Path, bool]:
            folder = (
                default_folder(plan, resume=resume, overwrite=overwrite) if out is None else local_path(out)
            )
            return folder, *claim_folder(folder, plan, resume=resume, overwrite=overwrite)

        folder, place, resuming = team.by_leader(claim)
        if resuming and (place / RECORD_FILE).exists():
            team.say(f"{folder} is already finished.")
            return team.by_leader(lambda: finish_run(place, folder))
        # Training seeds torch's generator, which the caller may be using too.
        stack.enter_context(torch.random.fork_rng([team.device] if team.device.type == "cuda" else []))
        stack.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True))
        network = _build(plan, team)  # before anything is removed, since fetching weights may fail

        def take() -> None:
            stack.callback(lock_folder(folder).release)
            stack.callback(discard_if_unused, folder)
            if claim_folder(folder, plan, resume=resume, overwrite=overwrite) != (place, True):
                start_folder(place, plan)

        team.by_leader(take)
        _train(network, plan, place, team)
        run = team.by_leader(lambda: finish_run(place, folder))
        team.say(
            f"Kept epoch {run.epoch} of {model}, with validation AUC {run.validation_auc:.3f}, in {folder}."
        )
        if calibration := load_calibration(folder):
            team.say(calibration.describe())
        return run


def _names(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def _check(plan: Plan, team: Team) -> None:
    for config in (plan.config, *plan.config.stages().values()):
        if config.batch_size < team.size:
            raise DfpipeError(
                f"{team.size} processes cannot share a batch of {config.batch_size}: raise batch_size."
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


def _build(plan: Plan, team: Team) -> Model:
    """The model as training finds it, but for the stages that are still to be trained."""
    torch.manual_seed(plan.seed)
    model = model_class(plan.model)(plan.config)
    if not (plan.init and plan.init.model == plan.model):
        if plan.pretrained:
            model.load_pretrained()
        sample = Sampler(plan.selection.train, batch_size=SAMPLE_CLIPS, seed=plan.seed, flip=False).epoch(0)[
            0
        ]
        model.adapt(on_device(read_batch(plan.store, sample, model.inputs), torch.device("cpu")))
    if plan.init:
        _take_weights(model, plan, plan.init)
    if "mask" in model.training_inputs():
        fakes = [video for video in plan.selection.train if video.label == "fake"]
        if bare := sum(not any(map(has_mask, plan.store.main_clips(video))) for video in fakes):
            team.say(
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


def _train(model: Model, plan: Plan, folder: Path, team: Team) -> Run:
    parents = [plan.init] if plan.init else []
    if not (plan.init and plan.init.model == plan.model):
        for name, config in plan.config.stages().items():
            if not (plan.init and plan.init.model == name):
                parents.append(_stage(plan, name, config, folder / STAGES_FOLDER / name, team))
                _take_weights(model, plan, parents[-1])
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    with (
        reserving(folder, weights + RECORD_BYTES * len(plan.selection.sources))
        if team.leads
        else nullcontext()
    ):
        state = Loop(model, plan, folder, team).run()
    return team.by_leader(lambda: _record(plan, state, folder, parents))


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


def _stage(parent: Plan, name: str, config: Config, folder: Path, team: Team) -> Run:
    if team.by_leader((folder / RECORD_FILE).exists):
        return open_run(folder)
    team.say(
        f"{parent.model} starts from a trained {name}, so that comes first; --init RUN takes one instead."
    )
    plan = replace(parent, model=name, config=config, init=None)
    team.by_leader(lambda: folder.mkdir(parents=True, exist_ok=True))
    return _train(_build(plan, team), plan, folder, team)
