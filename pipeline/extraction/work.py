"""What all the jobs of one command share, and what each sends back."""

from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from pipeline.settings import Device, Settings
from pipeline.store.index import Row
from pipeline.store.staging import Staging


@dataclass(frozen=True)
class Work:
    root: Path  # of the data set
    stage: Staging
    settings: Settings
    device: Device
    face_model: Path | None
    version: str = field(default_factory=lambda: metadata.version("dfpipe"))


@dataclass(frozen=True)
class Done:
    row: Row
    num_frames: int  # decoded for it; none where its clips were in the store already
