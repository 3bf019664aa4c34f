"""The one answer to "is this the same footage?", for splits, training, validation, calibration and reports.

Two videos are the same footage when they have one group, one SHA-256 or matching fingerprints, or when a
chain of such videos links them.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from dfpipe.records import Split

if TYPE_CHECKING:
    from dfpipe.fingerprint import Fingerprint

Node = TypeVar("Node", bound=Hashable)

_STRICTNESS = {"train": 0, "val": 1, "test": 2}


@dataclass(frozen=True, slots=True)
class Footage:
    """What is known of where one video's pictures come from."""

    group: str
    sha256: str | None = None
    fingerprint: "Fingerprint | None" = None


def find_sources(videos: Sequence[Footage], others: Sequence[Footage] = ()) -> list[str]:
    """A name for the source of each of `videos` and then of `others`. The same footage gets the same name.

    Fingerprints are compared among `videos` and between the two, but not among `others`, which may be many.
    """
    from dfpipe.fingerprint import find_copies

    both = [*videos, *others]
    first_with_hash: dict[str, str] = {}
    links = [
        (it.group, first_with_hash.setdefault(it.sha256, it.group) if it.sha256 else it.group) for it in both
    ]
    prints, groups = (
        [it.fingerprint for it in both if it.fingerprint],
        [it.group for it in both if it.fingerprint],
    )
    num_candidates = sum(it.fingerprint is not None for it in videos)
    links += ((groups[copy], groups[of]) for copy, of in find_copies(prints[:num_candidates], prints, groups))
    sources = connected(links)
    return [sources[it.group] for it in both]


def independent_units(sources: Sequence[str], groups: Sequence[str]) -> list[str]:
    """What statistics may treat as independent: sources, joined where their groups show one person."""
    from dfpipe.pipeline.catalogue.manifest import person_of

    units = connected((source, person_of(group)) for source, group in zip(sources, groups, strict=True))
    return [units[source] for source in sources]


def strictest_splits(uses: Iterable[tuple[str, Split | None]]) -> dict[str, Split]:
    """The one split that each source may serve in. A test keeps its footage, and then validation does."""
    kept: dict[str, Split] = {}
    for source, split in uses:
        if split:
            kept[source] = max(split, kept.get(source, split), key=_STRICTNESS.__getitem__)
    return kept


def connected(links: Iterable[Sequence[Node]]) -> dict[Node, Node]:
    """For each node the least one that a chain of links joins it to."""
    parents: dict[Node, Any] = {}

    def root(node: Node) -> Any:
        while (parent := parents.setdefault(node, node)) != node:
            parents[node], node = parents[parent], parent
        return node

    for link in links:
        least = min(roots := [root(node) for node in link])
        parents.update(dict.fromkeys(roots, least))
    return {node: root(node) for node in parents}
