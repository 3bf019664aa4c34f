"""Another tool's scores, from a table with a path or name and a score for each video."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from dfpipe.detector.report.names import NAME_HEADERS, NameIndex
from dfpipe.detector.report.selection import TestSet
from dfpipe.errors import DfpipeError
from dfpipe.tables import Table, find_table, headerless_table, read_numbers, read_text
from dfpipe.terminal import abbreviate

# Where a table has several of these, the earliest is the score.
_SCORE_HEADERS = (
    "score",
    "fakescore",
    "scorefake",
    "fakeprobability",
    "fakeprob",
    "probfake",
    "pfake",
    "probability",
    "prob",
    "yscore",
    "logit",
    "prediction",
    "pred",
    "ypred",
)
# Such a column holds the truth, or the chance of the other class, or how sure a tool is of either class.
_NO_SCORE = re.compile("real|genuine|authentic|confidence|label|target|truth|ytrue|isfake|class|^$")


@dataclass(frozen=True)
class ScoreFile:
    name: str
    path: Path
    scores: dict[str, float]  # by `TestSet.file`; higher is more likely fake
    unknown_names: list[str]  # that stand for no video of these data sets


def read_score_files(
    paths: Sequence[Path], test_sets: Sequence[TestSet], taken: Collection[str]
) -> list[ScoreFile]:
    """Each file goes by its stem, or by its path where a run or another file has `taken` that."""
    if not paths:
        return []
    paths = [*{path.resolve(): path for path in paths}.values()]
    listings = {it.listing.name: it.listing for it in test_sets}.values()
    index = NameIndex((it.root, entry.path) for it in listings for entry in it.entries)
    tested = {it.file(entry) for it in test_sets for entry in it.entries}
    counts = Counter([*taken, *(path.stem for path in paths)])
    return [
        ScoreFile(path.stem if counts[path.stem] == 1 else str(path), path, *_read(path, index, tested))
        for path in paths
    ]


def _read(path: Path, index: NameIndex, tested: set[str]) -> tuple[dict[str, float], list[str]]:
    text = read_text(path)
    table = (
        find_table(path, text, NAME_HEADERS, _SCORE_HEADERS)
        or find_table(path, text, _SCORE_HEADERS)
        or headerless_table(path, text, ["path", "score"])
    )
    if not (table and table.rows):
        raise DfpipeError(
            f"{path} has no scores to read; give it the columns path and score, and a row for each video."
        )
    name_column, score_column = _columns(path, table)
    files, cells, unknown = {}, {}, []
    for row, values in table.rows:
        if any(values[len(table.headers) :]):
            raise DfpipeError(
                f"{path}, row {row} has more cells than the header; put quotes around a cell that holds the "
                "separator, such as a number with a decimal comma."
            )
        if any("\n" in value for value in values[: max(name_column, score_column) + 1]):
            raise DfpipeError(f"{path}, row {row} runs on into the rows below it; close its quote.")
        name, score = (values[it] if it < len(values) else "" for it in (name_column, score_column))
        if not (known := index.find(name)):
            unknown.append(name)
        elif len(found := [file for file in known if file in tested]) > 1:
            raise DfpipeError(
                f"{path}, row {row}: {name} may be any of {abbreviate(found)}; write enough of its path to "
                "tell them apart."
            )
        elif found:
            files[row], cells[row] = found[0], score
    first_rows: dict[str, int] = {}
    for row, number in (numbers := read_numbers(path, cells)).items():
        if numbers[first := first_rows.setdefault(files[row], row)] != number:
            raise DfpipeError(
                f"{path}, rows {first} and {row} give {files[row]} different scores; keep one row for each "
                "video, with enough of its path to tell it from others."
            )
    if not numbers:
        raise DfpipeError(
            f"{path} has a score for none of the test videos, such as {min(tested)}; check its names, and "
            "--split."
        )
    if table.headers[score_column] == "label" and set(numbers.values()) <= {0, 1}:
        raise DfpipeError(
            f"{path} seems to hold labels, not scores; if they are scores, head the column score."
        )
    return {file: numbers[row] for file, row in first_rows.items()}, unknown


def _columns(path: Path, table: Table) -> tuple[int, int]:
    """Those of the names and of the scores. The only column beside the names may have a title of its own."""
    headers = table.headers
    names = next((headers.index(it) for it in NAME_HEADERS if it in headers), 0)
    others = [it for column, it in enumerate(headers) if column != names and it]
    # DFDC's submissions have their scores under `label`.
    own = others if others == ["label"] else [it for it in others if not _NO_SCORE.search(it)]
    header = next((it for it in _SCORE_HEADERS if it in others), own[0] if len(own) == 1 else None)
    if not header or others.count(header) > 1:
        raise DfpipeError(
            f"{path} does not show which of its columns ({', '.join(filter(None, table.titles))}) is the "
            "score; head just one of them score, with higher values for fakes."
        )
    return names, headers.index(header)
