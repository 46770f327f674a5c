"""Reads the text files that list images: plain lists, and tables of several columns."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nnkit._base.files import PathLike
from nnkit.datasets.images.decoding import IMAGE_SUFFIXES

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
_SEPARATORS = " \t\xa0,;|"
_LAST_FIELD = re.compile(f"[^{_SEPARATORS}]*")  # of a reversed line
_SUFFIXES = tuple(IMAGE_SUFFIXES)
_ROWS_LOOKED_UP = 30  # on the disk, to tell how the file is laid out

Row = tuple[int, list[str]]  # a line's number and its fields


class Table(NamedTuple):
    """A file's rows, split at the first one that names an image."""

    top: list[Row]  # titles, comments and the heading
    rows: list[Row]
    path_column: int
    encoding: str


def read_paths(file: PathLike, root: PathLike) -> list[str]:
    """Returns the path on each line."""
    table = read_table(file, root, labeled=False)
    return [path_in(fields[table.path_column], root) for _, fields in table.rows]


def read_table(file: PathLike, root: PathLike, labeled: bool) -> Table:
    """Splits the lines in whichever way gives the best column of paths."""
    lines, encoding = _lines(file)
    _, rows, column = max(
        (_rated(rows, root) for rows in _readings(lines, labeled)),
        key=lambda rated: rated[0],
    )

    def is_comment(fields: list[str]) -> bool:
        first = fields[0]
        return first[:1] == "#" and first != "#N/A" and not _exists(root, path_in(first, root))

    def names_image(fields: list[str]) -> bool:
        return column < len(fields) and _is_image(fields[column], root)

    rows = [row for row in rows if any(row[1])]
    images = (i for i, (_, row) in enumerate(rows) if names_image(row) and not is_comment(row))
    if (start := next(images, None)) is None:
        raise ValueError(
            f"{file} lists no image: no column has paths that end as an image's do, or that are "
            f"in {root}. A line needs the path and then the label, as in 'cats/1.jpg 0'."
        )
    top, body = rows[:start], []
    headings = [fields for _, fields in top]
    for number, fields in rows[start:]:
        if is_comment(fields) or fields in headings:  # files that were joined repeat them
            continue
        if not names_image(fields):
            raise ValueError(
                f"Line {number} of {file}, {lines[number - 1].strip()[:200]!r}, does not have the "
                f"path of an image in {root} where the other lines have. Correct or remove it."
            )
        path = fields[column]
        if encoding == "cp1252" and not path.isascii() and not _exists(root, path_in(path, root)):
            raise ValueError(
                f"Line {number} of {file} is not in UTF-8, and as Windows-1252 it names "
                f"{path[:200]!r}, which is not in {root}. Save the file as UTF-8."
            )
        body.append((number, fields))
    for number, fields in top:
        if column < len(fields) and not is_comment(fields) and _is_mistyped(fields[column]):
            raise ValueError(
                f"Line {number} of {file} names {fields[column][:200]!r}, which is not in {root} "
                f"and has no image's suffix. Correct or remove it."
            )
    return Table(top, body, column, encoding)


def path_in(text: str, root: PathLike) -> str:
    is_from_windows = "\\" in text and not _exists(root, text)
    return text.replace("\\", "/") if is_from_windows else text


def locate(root: PathLike, path: PathLike) -> str:
    """Joins the two. Where é is stored as e and an accent, as macOS does, either finds the file."""
    whole = os.path.join(root, path)
    if whole.isascii() or os.path.exists(whole):
        return whole
    found = ""
    for part in Path(whole).parts:
        forms = part, unicodedata.normalize("NFC", part), unicodedata.normalize("NFD", part)
        # Names are UTF-8 on the disk, whatever the locale says.
        names = (os.fsdecode(form.encode(errors="surrogateescape")) for form in forms)
        spellings = [os.path.join(found, name) for name in names]
        found = next(filter(os.path.exists, spellings), spellings[0])
    return found


def has_image_suffix(text: str) -> bool:
    return text.lower().endswith(_SUFFIXES)


def _exists(root: PathLike, path: str) -> bool:
    return os.path.isfile(locate(root, path))


def _is_image(text: str, root: PathLike) -> bool:
    return has_image_suffix(text) or _exists(root, path_in(text, root))


def _is_mistyped(text: str) -> bool:
    """Tells a path that is wrong from a heading or a title."""
    return " " not in text and ("/" in text or "\\" in text)


def _lines(file: PathLike) -> tuple[list[str], str]:
    from charset_normalizer import from_path  # here, to keep `import nnkit` quick

    if os.path.isdir(file):
        raise IsADirectoryError(
            f"{file} is a folder, not a list of images. For a folder of classes, use ImageFolder."
        )
    # Paths are not prose: no text is too untidy to count, and tidiness must not outvote UTF-8.
    matches = from_path(file, cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    text = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if text is None or "\0" in str(text):
        raise ValueError(
            f"{file} is binary, or not in UTF-8, UTF-16, UTF-32 or Windows-1252. Save it as text, "
            f"or from a spreadsheet as CSV UTF-8."
        )
    # Files that were joined have a BOM in the middle, and those from DOS end in Ctrl-Z.
    clean = str(text).replace("\ufeff", "").replace("\x1a", "")
    return io.StringIO(clean, newline=None).readlines(), text.encoding


def _readings(lines: list[str], labeled: bool) -> Iterator[list[Row]]:
    """Yields the ways to split the lines into fields, the likelier ones first."""
    if not labeled:
        yield _whole_lines(lines)
    yield from _as_csv(lines, "\t,;|")
    if labeled:
        yield [(n, _path_and_label(line)) for n, line in enumerate(lines, 1)]
    yield from _as_csv(lines, " ")
    if labeled:  # to tell that the labels are missing
        yield _whole_lines(lines)


def _whole_lines(lines: list[str]) -> list[Row]:
    return [(n, [_unquoted(line.strip(_SEPARATORS + "\n"))]) for n, line in enumerate(lines, 1)]


def _as_csv(lines: list[str], delimiters: str) -> Iterator[list[Row]]:
    for delimiter in delimiters:
        if any(delimiter in line for line in lines):
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                yield [
                    (reader.line_num, [field.strip().rstrip(_SEPARATORS) for field in row])
                    for row in reader
                ]
            except csv.Error:  # its quotes do not fit this delimiter
                continue


def _path_and_label(line: str) -> list[str]:
    """Splits off the last field, as the path in a plain list may hold separators."""
    line = line.strip(_SEPARATORS + "\n")
    last = _LAST_FIELD.match(line[::-1])
    assert last is not None
    start = len(line) - last.end()
    fields = line[:start].rstrip(_SEPARATORS), line[start:]
    return [_unquoted(field) for field in fields if field]


def _unquoted(text: str) -> str:
    if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1].replace(2 * text[0], text[0])
    return text


def _rated(rows: list[Row], root: PathLike) -> tuple[tuple, list[Row], int]:
    """Returns how well the best column of these rows names images, the rows, and that column."""
    table = [fields for _, fields in rows if any(fields)]
    sample = table[:: len(table) // _ROWS_LOOKED_UP + 1]

    def rating(column: int, among: list[list[str]]) -> tuple[int, int]:
        found = sum(_exists(root, path_in(row[column], root)) for row in sample if row[column:])
        return found > 0, sum(has_image_suffix(row[column]) for row in among if row[column:])

    columns = range(max(map(len, sample), default=1))
    best = max(columns, key=lambda column: rating(column, sample))
    return rating(best, table), rows, best
