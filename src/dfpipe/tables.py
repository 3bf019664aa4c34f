"""The one reader of users' tables: CSV as people type it and as spreadsheets save it."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dfpipe.errors import DfpipeError

# Where a table has several of these, the earliest is the path.
PATH_HEADERS = ("path", "filepath", "videopath", "filename", "videofile", "file", "video", "videoname")
# What spreadsheets, R and pandas write for "no value".
BLANKS = {"", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "none"}
_MAX_TITLE_ROWS = 50
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?) ?(%?)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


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


def headerless_table(file: Path, text: str, headers: list[str]) -> Table | None:
    """The rows under those headers, where some delimiter gives every row that many cells."""
    for delimiter in ";\t|, ":  # the comma comes late, since it may be a decimal mark
        rows = [row for row in _records(file, text, delimiter) if any(row[1])]
        if rows and all(len(cells) == len(headers) for _, cells in rows):
            return Table(0, headers, headers, rows)
    return None


def read_numbers(file: Path, cells: Mapping[int, str]) -> dict[int, float]:
    """The numbers in one column's cells, by row, with decimal points or commas. Blanks are left out."""
    texts = {
        row: unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").removeprefix("'")
        for row, text in cells.items()
        if text not in BLANKS
    }
    numbers = {}
    for row, text in texts.items():
        match = _NUMBER.fullmatch(text)
        numbers[row] = float(match[1].replace(",", ".")) / (100 if match[2] else 1) if match else math.nan
        if not math.isfinite(numbers[row]):
            raise DfpipeError(
                f"{file}, row {row} has '{text}' in place of a number; correct it, or empty it."
            )
    # The mark in a number such as 1,234 is a decimal one only if the column's other numbers show that.
    plain = "".join(text for text in texts.values() if not _THOUSANDS.fullmatch(text))
    decimal_marks = {*plain} & {*".,"} or {"."}
    for row, text in texts.items():
        if _THOUSANDS.fullmatch(text) and {text[-4]} != decimal_marks:
            raise DfpipeError(
                f"{file}, row {row} has '{text}', whose mark may stand before decimals or between thousands; "
                "write all numbers with a decimal point and no other mark."
            )
    return numbers


def _records(file: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from enumerate(([cell.strip() for cell in row] for row in reader), 1)
    except csv.Error as error:
        raise DfpipeError(f"{file}, line {reader.line_num}: {error}; look for an unclosed quote.") from None
