"""One trainer for every model: a store in, a run out."""

from detector.training.stages import train

__all__ = ["train"]
