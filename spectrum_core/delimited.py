"""A text file of separated cells, for tables of samples, of labels and of runs. It imports no torch."""

import bz2
import csv
import gzip
import io
import lzma
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from pandas.errors import ParserError, ParserWarning

from mdl_tools.errors import InputError, require
from spectrum_core.failures import first_line, reading

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SEPARATORS = "\t;|,"  # the comma is last, since it may be a decimal mark between any of the others
SPACES, ONE_COLUMN = " ", "\x1f"
PREVIEW_LINES = 200  # the header, and a row of values, must lie within these
WIDE_PREVIEW = 8, 500_000  # in a wide table, the preview ends once it has this many lines and characters
COMMENT = "# "  # as numpy.savetxt writes before its header
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
WAS_QUOTED = "\x1e"


class Spreadsheet:
    """A file's first rows, in which the caller finds its header, and `read` for all the rows below that."""

    def __init__(self, path: Path, separator: str | None = None) -> None:
        """Without a `separator` it is sniffed, and a file that has none has one column."""
        self.path, lines, characters = path, [], 0
        with self._opened() as file:
            for line in file:
                lines.append(line)
                characters += len(line)
                if len(lines) == PREVIEW_LINES or (len(lines) >= WIDE_PREVIEW[0] and characters >= WIDE_PREVIEW[1]):
                    break
            self.line_count = len(lines) + sum(1 for _ in file)
            if any("\0" in line for line in lines):  # UTF-16
                raise UnicodeError
            self.separator = separator or _sniffed(lines)
            bare = [line.removeprefix(COMMENT) for line in lines]
            if self.separator == SPACES:
                bare = [line.strip().expandtabs(1) + "\n" for line in bare]
            reader = csv.reader(bare, delimiter=self.separator, skipinitialspace=True)
            self.rows: list[list[str]] = []
            self.starts = [0]  # the number of lines above each row
            for row in reader:
                self.rows.append([cell.strip() for cell in row])
                self.starts.append(reader.line_num)
        require(any(map(any, self.rows)), f"{path} is empty")
        self.first_lines = [lines[start] for start in self.starts[:-1]]  # of each row, as written

    @property
    def usual_width(self) -> int:
        return Counter(len(row) for row in reversed(self.rows) if any(row)).most_common(1)[0][0]

    def read(self, first_row: int, width: int, mark_quoted: bool = False, **options: Any) -> pd.DataFrame:
        """All rows from this one on, the empty ones too. Columns count from 0, and the index holds line numbers."""
        with self._opened() as file:
            for _ in range(self.starts[first_row]):
                file.readline()
            frame = pd.read_csv(
                io.StringIO(QUOTED.sub(rf'"{WAS_QUOTED}\1"', file.read())) if mark_quoted else file,
                sep=r"\s+" if self.separator == SPACES else self.separator,
                names=range(width),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                low_memory=False,
                **options,
            )
        frame.index += self.starts[first_row] + 1
        return frame

    def text(self, first_row: int, width: int, columns: Sequence[int] | None = None) -> np.ndarray:
        """[N, columns], in the file's order: the cells as they were written, without the spaces around them."""
        used = max(map(len, self.rows[first_row:]), default=0) >= width  # or pandas refuses to pick columns
        frame = self.read(first_row, width, dtype=object, usecols=columns if used else None)
        frame = frame if used or columns is None else frame[list(columns)]
        return np.frompyfunc(str.strip, 1, 1)(frame.to_numpy(object, na_value=""))

    def quoted(self, first_row: int, width: int, column: int) -> np.ndarray:
        """bool [N]: whether each cell of a column stood in quotes, which is how R tells "NA" from NA."""
        cells = self.read(first_row, width, mark_quoted=True, dtype=object)[column].fillna("")
        return np.array([cell.startswith(WAS_QUOTED) for cell in cells], bool)

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        opened = OPENERS.get(self.path.suffix.lower(), open)
        with (
            reading(self.path, f"{self.path} is cut short or damaged; save it again"),
            warnings.catch_warnings(action="error", category=ParserWarning),  # pandas only warns where it drops cells
            opened(self.path, "rt", encoding="utf-8-sig") as file,
        ):
            try:
                yield file
            except UnicodeError:
                raise InputError(f"{self.path} is not UTF-8 text; save it as CSV UTF-8") from None
            except (csv.Error, ParserError, ParserWarning) as error:
                raise InputError(f"{self.path} needs the same columns in each row ({first_line(error)})") from None


def _sniffed(lines: list[str]) -> str:
    """The sniffer sees only the separators outside quotes, so that no title or apostrophe misleads it."""
    unquoted = QUOTED.sub("x", "".join(line for line in lines if not line.startswith(COMMENT)))
    marks = [re.sub(f"[^{SEPARATORS}]+", "", line) for line in unquoted.split("\n") if line.strip(" ")]
    parted = [line for line in marks if line]
    if not parted or 2 * len(parted) < len(marks):
        return ONE_COLUMN
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    try:
        return sniffer.sniff("\n".join(parted), SEPARATORS).delimiter
    except csv.Error:  # the rows differ in length
        return sniffer.sniff(Counter(reversed(parted)).most_common(1)[0][0], SEPARATORS).delimiter
