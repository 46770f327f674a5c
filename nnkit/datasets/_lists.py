"""Reads text files that list images, one a line, with or without labels."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from decimal import Decimal

from nnkit._files import PathLike
from nnkit.datasets.images import IMAGE_SUFFIXES, suffix_of

MAX_LINE = 4096  # characters
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",  # first, since it starts with UTF-16's
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SEPARATORS = " \t\xa0,;|"
_PADDING = _SEPARATORS + "\r\n\ufeff\x1a"  # files that were joined have a BOM in the middle
_FIELD = re.compile(f"[^{_SEPARATORS}]+")
# Spreadsheets write 3 as 3.0, and np.savetxt as 3.000e+00.
_NUMBER = re.compile(r"[-+]?[0-9]{1,20}(\.[0-9]{0,20})?([eE][-+]?[0-9]{1,2})?")
_HEADING = re.compile(r"\W*(file|image|img)?[ _]?(path|name|file|image|img|id)s?\b", re.I)


def read_paths(file: PathLike, root: PathLike) -> list[str]:
    """Returns the path on each line."""
    return [_path(line, root) for _, line in _lines(file, root)]


def read_pairs(file: PathLike, root: PathLike) -> list[tuple[str, int]]:
    """Returns the path and the label on each line. The label is the last field."""
    pairs = []
    for where, line in _lines(file, root):
        text, label = _split(line)
        if not text or (number := _whole_number(_unquoted(label))) is None:
            raise ValueError(
                f"{where} needs just a path and then a whole number, as in 'cats/1.jpg 0', got "
                f"{line[:200]!r}. Correct it, or read the table yourself and pass the pairs."
            )
        path = _path(text, root)
        if suffix_of(path) not in IMAGE_SUFFIXES and not _exists(root, path):
            raise ValueError(
                f"{where} names {path[:200]!r}, which is not in {root} and has no image's suffix. "
                f"A line needs just two columns: the path, then the label."
            )
        pairs.append((path, number))
    return pairs


def _whole_number(text: str) -> int | None:
    if not _NUMBER.fullmatch(text):
        return None
    number = Decimal(text)
    return int(number) if number == int(number) else None


def _split(line: str) -> tuple[str, str]:
    last = _FIELD.findall(line)[-1]
    return line.removesuffix(last).rstrip(_SEPARATORS), last


def _unquoted(text: str) -> str:
    if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1].replace(2 * text[0], text[0])
    return text


def _exists(root: PathLike, path: str) -> bool:
    return os.path.isfile(os.path.join(root, path))


def _path(text: str, root: PathLike) -> str:
    path = _unquoted(text)
    is_from_windows = "\\" in path and not _exists(root, path)
    return path.replace("\\", "/") if is_from_windows else path


def _names_a_file(line: str, root: PathLike) -> bool:
    return any(_exists(root, _path(text, root)) for text in (line, _split(line)[0]))


def _is_heading(line: str) -> bool:
    if line == "sep=":  # Excel's, without the separator that it names
        return True
    return bool(_HEADING.match(line)) and not re.search(r"[0-9./\\]", line)


def _lines(file: PathLike, root: PathLike) -> Iterator[tuple[str, str]]:
    """Yields the place and the text of each line, but for blank ones, comments and a heading."""
    count = 0
    for number, line in enumerate(_decoded(file), 1):
        where = f"Line {number} of {file}"
        if len(line.rstrip("\n")) > MAX_LINE or "\0" in line:
            raise ValueError(
                f"{where} is binary, or longer than {MAX_LINE} characters. The list must be a "
                f"text file with one image a line. Save it as UTF-8."
            )
        if not (line := line.strip(_PADDING)):
            continue
        is_remark = line[0] == "#" or (count == 0 and _is_heading(line))
        if is_remark and not _names_a_file(line, root):
            continue
        if re.search("[\udc80-\udcff]", line) and not _names_a_file(line, root):
            # Not UTF-8. Windows' usual encoding is a guess, which the file's presence confirms.
            line = line.encode("utf-8", "surrogateescape").decode("cp1252", "replace")
            if not (line := line.strip(_PADDING)) or not _names_a_file(line, root):
                raise ValueError(f"{where} is not in UTF-8. Save the list as UTF-8.")
        count += 1
        yield where, line
    if count == 0:
        raise ValueError(f"{file} lists no image.")


def _decoded(file: PathLike) -> Iterator[str]:
    if os.path.isdir(file):
        raise IsADirectoryError(
            f"{file} is a folder, not a list of images. For a folder of classes, use ImageFolder."
        )
    with open(file, "rb") as binary:
        start = binary.peek(4)
        encoding = next((name for bom, name in _BOMS.items() if start.startswith(bom)), "utf-8")
        with io.TextIOWrapper(binary, encoding, "surrogateescape") as text:
            try:
                yield from iter(lambda: text.readline(MAX_LINE + 1), "")
            except UnicodeError:
                raise ValueError(f"{file} is not valid {encoding}. Save it as UTF-8.") from None
