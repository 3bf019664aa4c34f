"""From a data set's name, a manifest, a CSV or a folder to its videos, labels, splits and groups."""

from pipeline.catalogue.files import find_videos
from pipeline.catalogue.listing import list_dataset
from pipeline.catalogue.manifest import canonical_name, known_datasets

__all__ = ["canonical_name", "find_videos", "known_datasets", "list_dataset"]
