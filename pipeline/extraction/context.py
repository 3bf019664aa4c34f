"""What all the jobs of one command share, and what each sends back."""

from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from dfpipe.pipeline.store.index import IndexRow
from dfpipe.pipeline.store.staging import Staging
from dfpipe.records import Device, Settings


@dataclass(frozen=True)
class JobContext:
    root: Path  # of the data set
    stage: Staging
    settings: Settings
    device: Device  # never "auto"
    face_model: Path | None
    version: str = field(default_factory=lambda: metadata.version("dfpipe"))

    @property
    def setup(self) -> str | None:
        """The function that a worker process calls before a job's clock starts."""
        return "dfpipe.pipeline.spectrum.device:start_gpu" if self.device == "cuda" else None


@dataclass(frozen=True)
class JobResult:
    row: IndexRow
    num_frames: int  # decoded for it; none where its clips were in the store already
