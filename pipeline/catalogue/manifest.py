"""The TOML description of a data set, and the names and editions of those that ship with dfpipe."""

import re
import tomllib
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from dfpipe.errors import DfpipeError
from dfpipe.records import Label, Listing, Split
from dfpipe.tables import read_text

MANIFESTS = Path(__file__).parents[2] / "data_manifests"
FIELD = re.compile(r"\{([A-Za-z]\w*)\}")


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class VideoRule(_Table):
    """One kind of video: where it lies, and what its path says about it."""

    folders: list[str] = Field(min_length=1)
    names: list[str] = Field(default=["*"], min_length=1)
    generic: bool = False  # other data has such folders too, so they alone do not identify a download
    label: Label | None = None
    label_files: list[str] = []
    one_means: Label | None = None
    method: str | None = None
    compression: str | None = None
    split: Literal["train", "val", "test", "none"] | None = None
    group: str | None = None  # by default the name of its original, or else its own
    original: str | None = None


class Splits(_Table):
    """Where the official split is written down. With none of it, groups are split by a hash."""

    val: list[str] = []
    test: list[str] = []
    test_list: str | None = None
    folders: dict[Split, list[str]] = {}
    optional: bool = False  # a download with none of `folders` is split by the hash


class Borrowed(_Table):
    """The known data set whose real videos, groups and split this one shares."""

    dataset: str
    compression: str | None = None


class Manifest(_Table):
    format: Literal[1] = 1
    name: str = Field(pattern=r"^[^/:@]+$")
    aliases: list[str] = []
    folder_names: list[str] = []  # besides its names, what a download's folder may be called
    editions: list[str] = []  # of several downloads, the earliest here is used unless one is asked for
    edition_aliases: dict[str, list[str]] = {}
    edition_folders: dict[str, str] = {}  # what an edition unpacks as, where that does not spell it out
    edition_tests: dict[str, PositiveInt] = {}  # the length of each edition's test list
    person: str | None = None  # a regular expression for the start of a group's name
    reals_from: Borrowed | None = None
    fields: dict[str, str | list[str]] = {}
    videos: list[VideoRule] = Field(min_length=1)
    split: Splits = Splits()
    protocol: dict[str, PositiveInt] = {}
    test_max_clips: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if both := set(self.split.val) & set(self.split.test):
            raise ValueError(f"the group {min(both)} is in both split.val and split.test")
        for name, pattern in {**self.fields, "person": self.person}.items():
            try:
                re.compile(f"(?:{pattern})" if isinstance(pattern, str) else "")
            except re.error as error:
                raise ValueError(f"fields.{name} is not a regular expression: {error}") from None
        for rule in self.videos:
            _check_templates(rule)
        return self

    def is_named_in(self, folder_name: str) -> bool:
        name = simplify(folder_name)
        return any(simplify(alias) in name for alias in (self.name, *self.aliases, *self.folder_names))


def _check_templates(rule: VideoRule) -> None:
    for template in (*rule.folders, *rule.names, rule.group or "", rule.original or ""):
        if re.search("[{}]", FIELD.sub("", template)):
            raise ValueError(f"'{template}' has a brace that is not part of a {{field}}")
    for template in (*rule.folders, *rule.names):
        if len(fields := FIELD.findall(template)) != len(set(fields)):
            raise ValueError(f"'{template}' has the same field twice")
    always = {"name"}
    for templates in (rule.folders, rule.names):
        always |= set.intersection(*(set(FIELD.findall(re.sub(r"\[.*?\]", "", t))) for t in templates))
    for template in (rule.group or "", rule.original or ""):
        if unknown := set(FIELD.findall(template)) - always:
            raise ValueError(f"'{template}' uses {{{min(unknown)}}}, which not all folders or names give")


def load_manifest(file: Path) -> Manifest:
    try:
        table = {"name": file.stem, "format": 1} | tomllib.loads(read_text(file))
        if table["format"] != 1:
            raise DfpipeError(
                f"{file} has format {table['format']}, and this dfpipe reads format 1; upgrade it."
            )
        return Manifest.model_validate(table)
    except tomllib.TOMLDecodeError as error:
        raise DfpipeError(f"{file} is not valid TOML; correct it: {error}.") from None
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
        cause = "unknown key" if first["type"] == "extra_forbidden" else first["msg"]
        cause = f"{key}: {cause}" if key else cause.removeprefix("Value error, ")
        raise DfpipeError(f"{file} is not a valid manifest ({cause}); see docs/datasets.md.") from None


def simplify(name: str) -> str:
    """What is left of a name without its case and punctuation."""
    return re.sub(r"[^\w+]|_", "", name.casefold())


@cache
def manifests() -> dict[str, Manifest]:
    return {manifest.name: manifest for manifest in map(load_manifest, sorted(MANIFESTS.glob("*.toml")))}


@cache
def spellings() -> dict[str, str]:
    return {
        simplify(alias + edition): name
        for name, manifest in manifests().items()
        for alias in (name, *manifest.aliases)
        for edition in ("", *manifest.editions, *chain(*manifest.edition_aliases.values()))
    }


def canonical_name(text: str) -> str | None:
    """The known data set that `text` is a usual spelling of. A path is never one."""
    return None if "/" in text or "\\" in text else spellings().get(simplify(text))


def person_of(group: str) -> str:
    """Who a known data set's group shows, where its name says so. Otherwise it is the group itself."""
    namespace, _, name = group.partition("/")
    pattern = manifests()[namespace].person if namespace in manifests() else None
    return f"{namespace}/{match[0]}" if pattern and (match := re.match(pattern, name)) else group


def named_edition(manifest: Manifest, name: str) -> str | None:
    """The edition that a typed name or a folder's name spells out."""
    for edition in manifest.editions:
        if any(
            simplify(it) in simplify(name) for it in (edition, *manifest.edition_aliases.get(edition, ()))
        ):
            return edition
    return None


def folder_edition(manifest: Manifest, folder: Path, num_listed: int) -> str | None:
    """A download's edition, by its name or its wrapper's, its test list's length, or its folder."""
    names = [folder.name, *filter(manifest.is_named_in, [folder.parent.name])]
    spelt = (named_edition(manifest, name) for name in names)
    by_size = (edition for edition, size in manifest.edition_tests.items() if size == num_listed)
    unpacked = (edition for edition, name in manifest.edition_folders.items() if name == folder.name)
    return next(filter(None, [*spelt, *by_size, *unpacked]), None)


def edition_name(manifest: Manifest, edition: str | None) -> str:
    """The first edition goes by the data set's bare name."""
    if not edition or edition == manifest.editions[0]:
        return manifest.name
    return f"{manifest.name}{'-' * edition[0].isalnum()}{edition}"


def true_source(listing: Listing) -> str:
    """What lists it again. Format 1 gave every edition the bare name, so there its folder tells which."""
    if canonical_name(listing.source) != listing.source:
        return listing.source
    manifest = manifests()[listing.source]
    return edition_name(manifest, folder_edition(manifest, listing.root, sum(listing.protocol.values())))
