"""The one reader of users' tables: CSV as people type it and as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dfpipe.errors import DfpipeError

# Where a table has several of these, the earliest is the path.
PATH_HEADERS = ("path", "filepath", "videopath", "filename", "videofile", "file", "video", "videoname")
_MAX_TITLE_ROWS = 50


@dataclass
class Table:
    """A table whose header has been found. Rows are numbered as a spreadsheet shows them."""

    header_row: int
    titles: list[str]  # as they were typed
    headers: list[str]  # in lower case, without spaces or punctuation
    rows: list[tuple[int, list[str]]]  # without the empty ones


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DfpipeError(
            f"{file} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8')."
        ) from None
    except OSError as error:
        raise DfpipeError(f"{file} cannot be read ({error.strerror}); check its path and rights.") from None


def find_table(file: Path, text: str, keys: Collection[str], others: Collection[str] = ()) -> Table | None:
    """The table in a file's text, or None where no row near the top has one of the `keys` for a header.

    The header is the row, under any delimiter, that names the most of `keys` and `others`.
    """
    candidates = [
        (delimiter, number, cells, headers)
        for delimiter in ",;\t|"
        for number, cells in islice(_records(file, text, delimiter), _MAX_TITLE_ROWS + 1)
        if {*keys} & {*(headers := [re.sub(r"[\W_]", "", cell.casefold()) for cell in cells])}
    ]
    if not candidates:
        return None
    delimiter, top, titles, headers = max(candidates, key=lambda row: len({*keys, *others} & {*row[3]}))
    rows = [row for row in islice(_records(file, text, delimiter), top, None) if any(row[1])]
    return Table(top, titles, headers, rows)


def _records(file: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from enumerate(([cell.strip() for cell in row] for row in reader), 1)
    except csv.Error as error:
        raise DfpipeError(f"{file}, line {reader.line_num}: {error}; look for an unclosed quote.") from None
