"""The training loop of one model: its steps, its validation, its log and its checkpoints."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch

from dfpipe.detector.data.batches import on_device, read_batch
from dfpipe.detector.data.loader import can_have_workers, load_batches, spare_cores, workers_with_room
from dfpipe.detector.data.sampler import BatchSampler
from dfpipe.detector.models.base import Batch, Model
from dfpipe.detector.run_folder import CHECKPOINT_FILE, LOG_FILE, TENSORBOARD_FOLDER
from dfpipe.detector.training.checkpoint import (
    State,
    load_checkpoint,
    save_checkpoint,
    stop_requests,
    write_log,
)
from dfpipe.detector.training.distributed import DistributedContext
from dfpipe.detector.training.plan import Plan
from dfpipe.detector.training.step import TrainStep
from dfpipe.detector.training.validation import Scores, Validation, validate
from dfpipe.devices import gpu_memory, is_out_of_memory
from dfpipe.errors import DfpipeError, WriteError, install_extra
from dfpipe.records import Video
from dfpipe.terminal import progress

SPARE_MEMORY = 0.1  # of a GPU's, for what its allocator wastes over a long run


class TrainingLoop:
    def __init__(self, model: Model, plan: Plan, folder: Path, context: DistributedContext) -> None:
        self._plan, self._config, self._folder, self._context = plan, plan.config, folder, context
        self._stepper = TrainStep(model, context)
        self._sampler = BatchSampler(plan.selection.train, plan.config, seed=plan.seed)
        self._inputs = model.training_inputs()
        self._best_scores: Scores = {}
        for remark in self._sampler.remarks():
            context.say(remark)
        self._steps_per_epoch = self._sampler.steps_per_epoch
        self._steps = self._steps_per_epoch * plan.config.epochs
        self._state = State()
        if (folder / CHECKPOINT_FILE).exists():
            self._state = load_checkpoint(folder, self._stepper)
            context.say(f"Resuming {folder} after step {self._state.step} of {self._steps}.")
        self._fit_micro_batch()

    def run(self) -> tuple[State, Scores]:
        """Returns the final state, and how its best weights score the validation videos and their copies."""
        state, context = self._state, self._context
        with ExitStack() as stack:
            self._stop = stack.enter_context(stop_requests())
            batches = stack.enter_context(closing(self._read()))
            self._board = self._meter = None
            if context.is_main:  # a resumed run hides what was logged after its checkpoint
                if find_spec("tensorboard"):
                    from dfpipe.detector.training.curves import EventWriter

                    board = EventWriter(self._folder / TENSORBOARD_FOLDER, state.step + 1)
                    self._board = stack.enter_context(closing(board))
                else:
                    context.say(
                        f"{LOG_FILE} has each epoch's figures. For TensorBoard's curves, "
                        f"{install_extra('tensorboard')}."
                    )
                meter = progress(f"Training {self._plan.model}", self._steps - state.step, "steps")
                self._meter = stack.enter_context(meter)
            saved, has_saved, step_seconds = time.monotonic(), False, 0.0
            while len(state.log) < self._config.epochs:
                if state.step < (len(state.log) + 1) * self._steps_per_epoch:
                    started = time.monotonic()
                    self._step(batches)
                    step_seconds = time.monotonic() - started
                else:
                    self._end_epoch()
                due = time.monotonic() - saved >= 60 * self._config.checkpoint_minutes
                stop, save = context.all_reduce(self._stop.is_set(), due)
                if stop:
                    self._save_and_stop()
                if save:
                    saved = time.monotonic()
                    with self._going_on():
                        self._save()
                    if not has_saved:
                        context.warn_if_slow_to_stop(step_seconds + time.monotonic() - saved)
                    has_saved = True
            data = self._plan.selection
            self._stepper.model.load_weights(state.best_weights)
            unscored = [video for video in data.val + data.reencoded if video.id not in self._best_scores]
            return state, self._best_scores | (self._score(unscored) if unscored else {})

    def _score(self, videos: list[Video]) -> Scores:
        scores = validate(
            self._stepper.model,
            self._plan.store,
            videos,
            self._context,
            interrupted=self._stop.is_set,
            bar=self._meter,
        )
        if scores is None:
            self._save_and_stop()
        return scores

    def _fit_micro_batch(self) -> None:
        """A resumed run keeps its size where that still fits, since BatchNorm's results depend on it."""
        state, stepper, device = self._state, self._stepper, self._context.device
        if self._config.micro_batch is None and (memory := gpu_memory(device)):
            sample = read_batch(self._plan.store, self._sampler.epoch(0)[0][:1], self._inputs)
            stepper.fit_micro_batch(
                on_device(sample, device),
                spare_bytes=int(SPARE_MEMORY * memory),
                at_most=state.micro_batch or self._config.batch_size,
            )
            state.micro_batch = stepper.micro_batch
            self._context.say(f"Each pass takes {stepper.micro_batch} samples, to fit the GPU's memory.")

    def _count_workers(self) -> int:
        wanted = self._config.loader_workers
        if wanted is None or not can_have_workers():
            wanted = spare_cores(self._context.device)
        room = workers_with_room(self._inputs, len(self._stepper.passes(range(self._config.batch_size))[0]))
        if room < wanted:
            self._context.say(
                f"The shared memory in /dev/shm has room for only {room} of {wanted} loader workers, so "
                "training may wait for data. In Docker, --shm-size gives it more."
            )
        return min(wanted, room)

    def _read(self) -> Generator[Batch]:
        """This process's passes, from the present step to the last."""
        first_epoch, done = divmod(self._state.step, self._steps_per_epoch)
        batches = (
            batch for epoch in range(first_epoch, self._config.epochs) for batch in self._sampler.epoch(epoch)
        )
        passes = (samples for batch in islice(batches, done, None) for samples in self._stepper.passes(batch))
        return load_batches(
            self._plan.store, passes, self._inputs, device=self._context.device, workers=self._count_workers()
        )

    def _step(self, batches: Iterator[Batch]) -> None:
        state, epoch = self._state, len(self._state.log)
        started, waited = time.perf_counter(), 0.0

        def passes() -> Iterator[Batch]:
            nonlocal waited
            for _ in self._stepper.passes(range(self._config.batch_size)):
                asked = time.perf_counter()
                batch = next(batches)
                waited += time.perf_counter() - asked
                yield batch

        seed = np.random.SeedSequence([self._plan.seed, state.step, self._context.rank]).generate_state(1)
        torch.manual_seed(int(seed[0]))
        try:
            terms = self._stepper.step(passes(), epoch=epoch, progress=(state.step + 0.5) / self._steps)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise DfpipeError(
                f"The GPU ran out of memory with micro_batch = {self._stepper.micro_batch}: lower that with "
                "--set, or stop other programs on the GPU, and --resume."
            ) from error
        loss = sum(terms.values())
        if not math.isfinite(loss):
            raise DfpipeError(
                f"The loss became {loss} at step {state.step + 1}, so training has stopped: lower "
                "learning_rate in --config, or on a GPU set mixed_precision = false."
            )
        state.step += 1
        losses = {"loss": loss} | {f"loss_{name}": term for name, term in terms.items() if len(terms) > 1}
        shares = {name: value / self._steps_per_epoch for name, value in losses.items()}
        for name, value in (
            shares | {"seconds": time.perf_counter() - started, "seconds_waiting": waited}
        ).items():
            state.sums[name] = state.sums.get(name, 0.0) + value
        self._plot("train", losses | {"learning_rate": self._stepper.optimizer.param_groups[0]["lr"]})
        if self._meter:
            best = f", best validation AUC {state.best.auc:.3f}" if state.best else ""
            self._meter.advance(1, f"epoch {epoch + 1}/{self._config.epochs}, loss {loss:.3f}{best}")

    def _end_epoch(self) -> None:
        state, model, epoch = self._state, self._stepper.model, len(self._state.log) + 1
        line = {"epoch": epoch, "step": state.step, "micro_batch": self._stepper.micro_batch, **state.sums}
        due = epoch % self._config.validate_every == 0 and epoch > model.first_candidate_epoch()
        if due or epoch == self._config.epochs:
            scores = self._score(self._plan.selection.val)
            result = Validation.of(self._plan.selection.val, scores)
            line |= {"val_auc": result.auc, "val_loss": result.loss}
            self._plot("val", {"auc": result.auc, "loss": result.loss})
            if result.beats(state.best):
                state.best, state.best_epoch, self._best_scores = result, epoch, scores
                state.best_weights = {
                    key: value.to("cpu", copy=True) for key, value in model.saved_weights().items()
                }
        state.log.append(line)
        state.sums = {}
        if self._context.is_main:
            with self._going_on():
                write_log(self._folder, state)

    @contextmanager
    def _going_on(self) -> Iterator[None]:
        """A full disk does not stop training: there may be room again by its end."""
        try:
            yield
        except WriteError as error:
            self._context.say(f"Training goes on, though a file could not be saved. {error}")

    def _plot(self, section: str, values: dict[str, float]) -> None:
        if self._board:
            self._board.add({f"{section}/{name}": it for name, it in values.items()}, self._state.step)

    def _save(self) -> None:
        self._context.on_main(lambda: save_checkpoint(self._folder, self._state, self._stepper))

    def _save_and_stop(self) -> NoReturn:
        self._save()
        raise DfpipeError(
            f"Training was stopped after step {self._state.step} of {self._steps}, and {self._folder} has "
            "its checkpoint: repeat the command with --resume."
        )
