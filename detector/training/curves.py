"""EventWriter for TensorBoard. Its own writer has a thread that hangs the caller once the disk is full."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from dfpipe.detector.run_folder import EVENTS_PREFIX
from dfpipe.files import writing_to


class EventWriter:
    """One file of events. It hides what an earlier one logged from `first_step` on, as after a resume."""

    def __init__(self, folder: Path, first_step: int) -> None:
        with writing_to(folder):
            folder.mkdir(exist_ok=True)
            self._records = RecordWriter(
                (folder / f"{EVENTS_PREFIX}{time.time():.6f}").open("wb", buffering=0)
            )
        self._write(file_version="brain.Event:2")
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add(self, values: dict[str, float], step: int) -> None:
        self._write(
            step=step, summary=Summary(value=[{"tag": tag, "simple_value": it} for tag, it in values.items()])
        )

    def close(self) -> None:
        self._records.close()

    def _write(self, **fields: Any) -> None:
        with suppress(OSError):  # the curves are not worth a training run
            self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
