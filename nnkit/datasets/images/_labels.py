"""Finds the labels in a table of images."""

import re
import unicodedata
from collections.abc import Container
from decimal import Decimal
from typing import Any

from nnkit._base.files import PathLike
from nnkit.datasets.images._classes import composed, some
from nnkit.datasets.images._lists import Table, has_image_suffix, path_in, read_table

# Spreadsheets write 3 as 3.0 or 3,0, and np.savetxt as 3.000e+00.
_NUMBER = re.compile(r"[-+]?[0-9]{1,20}(\.[0-9]{0,20}|,0{1,2})?([eE][-+]?[0-9]{1,2})?")
_NUMBERS = re.compile(r"[-+−]?[0-9.,][-+0-9.,;eE'’%\s]*")  # such as 0,5 or 1 2, which are no names
_MISSING = re.compile(r"|NA|N/A|n/a|<NA>|NaN|nan|NULL|null|#N/A|#[A-Z/0]+[!?]")
# Any bytes decode as Windows-1252, but those of other scripts give symbols and runs of accents.
_GARBLED = re.compile(r"[^\0-\x7fÀ-ÿŒœŠšŽžŸ\xa0’–—°µ]|[^\0-\x7f]{4}|^[^\0-\x7f]{2,}$")
_ASIDES = re.compile(  # headings of what is no label
    r"|#|unnamed: \d+|\.\.\.1|(row|image|img)?[ _.]?(id|idx|index)|(note|remark|comment)s?", re.I
)
# The likelier first, as "label" may stand beside "label_name".
_LABEL_HEADINGS = [
    re.compile(r"labels?", re.I),
    re.compile(r"(label|class|category|target)(s|es)?([ _.-]?(id|idx|index|name))?", re.I),
]


def read_pairs(
    file: PathLike, root: PathLike, column: str | int | None = None, classes: Any = None
) -> list[tuple[str, Any]]:
    """Returns each line's path and label. The labels are all whole numbers, or all names."""
    table = read_table(file, root, labeled=True)
    heading = _heading(table, file)
    place = _label_column(table, heading, file) if column is None else _find(column, heading, file)
    texts = ["".join(fields[place : place + 1]) for _, fields in table.rows]
    labels = _as_labels(texts, table, file, None if classes is None else set(classes))
    for number, fields in table.top:  # neither a title nor a heading has a label
        text = "".join(fields[place : place + 1])
        is_label = text in labels or whole_number(text) is not None
        if is_label and fields[0][:1] != "#" and not _are_counted(fields):
            raise ValueError(
                f"Line {number} of {file} has a label, but not the path of an image in {root}. "
                f"Correct or remove it."
            )
    return [
        (path_in(fields[table.path_column], root), labels[text])
        for (_, fields), text in zip(table.rows, texts)
    ]


def _width(fields: list[str]) -> int:
    """Spreadsheets pad a row with empty fields."""
    width = len(fields)
    while width and not fields[width - 1]:
        width -= 1
    return width


def _heading(table: Table, file: PathLike) -> list[str | None]:
    """Returns the name of each column, or None for each if the table has no heading."""
    width = max(_width(fields) for _, fields in table.rows)
    for _, fields in reversed(table.top):
        if _width(fields) < 2:
            continue
        names: list[str | None] = [name.lstrip("# ") for name in fields]
        is_heading = len(fields) == width and "label" in names  # as np.savetxt writes one
        if fields[0][:1] == "#" and not is_heading:
            continue
        if table.path_column > 0 and width == len(names) + 1:
            names.insert(0, "")  # R gives its row names no heading
        for number, row in table.rows:
            if _width(row) > len(names):
                raise ValueError(
                    f"Line {number} of {file} has more columns than the heading. Put a value that "
                    f"holds the separator in quotes."
                )
        return names
    return [None] * width


def _label_column(table: Table, heading: list[str | None], file: PathLike) -> int:
    def values(column: int) -> list[str]:
        return ["".join(fields[column : column + 1]) for _, fields in table.rows]

    others = {i: values(i) for i in range(len(heading)) if i != table.path_column}
    others = {i: texts for i, texts in others.items() if any(texts)}
    images = [i for i, texts in others.items() if all(map(has_image_suffix, texts))]
    # A column of bare file names beside that of the paths does no harm.
    if not all(all(map(str.endswith, values(table.path_column), others[i])) for i in images):
        raise ValueError(
            f"{file} has two columns of images. Remove one, or read the table yourself and pass "
            f"the pairs."
        )
    for pattern in _LABEL_HEADINGS:
        named = [i for i, name in enumerate(heading) if name and pattern.fullmatch(name)]
        if len(named) == 1 and named[0] != table.path_column:
            return named[0]
    asides = [i for i, name in enumerate(heading) if name is not None and _ASIDES.fullmatch(name)]
    columns = [i for i in others if i not in images + asides]
    if len(columns) > 1 and columns[0] == 0 and heading[0] is None and _are_counted(others[0]):
        del columns[0]  # pandas' index, or R's row names
    if len(columns) > 1:
        names = [repr(heading[i]) if heading[i] else str(i) for i in columns]
        raise ValueError(
            f"{file} has several columns that may hold the label: {some(names)}. Choose one, as "
            f"with label_column={names[-1][:200]}, or head it 'label'."
        )
    if not columns:
        raise ValueError(
            f"{file} has no column of labels. Name it with label_column=, or for images without "
            f"labels use ImageDataset."
        )
    return columns[0]


def _find(column: str | int, heading: list[str | None], file: PathLike) -> int:
    if isinstance(column, str) and heading.count(column) == 1:
        return heading.index(column)
    if not isinstance(column, str) and -len(heading) <= column < len(heading):
        return column % len(heading)
    raise ValueError(
        f"label_column must be a heading of {file} ({some(filter(None, heading)) or 'it has none'})"
        f" or a number below {len(heading)}, got {column!r}."
    )


def _are_counted(texts: list[str]) -> bool:
    """Tells whether these run 0, 1, 2 or 1, 2, 3, as an index does, and pandas' default heading."""
    texts = [text for text in texts if text]
    return any(texts == [str(first + i) for i in range(len(texts))] for first in (0, 1))


def whole_number(text: str) -> int | None:
    if not _NUMBER.fullmatch(text):
        return None
    number = Decimal(text.replace(",", "."))
    return int(number) if number == int(number) else None


def _as_labels(
    texts: list[str], table: Table, file: PathLike, classes: Container[str] | None
) -> dict[str, Any]:
    """Returns what each text stands for. With ``classes``, all are names."""

    def refuse(text: str, problem: str) -> ValueError:
        number, _ = table.rows[texts.index(text)]
        return ValueError(f"Line {number} of {file} has the label {text[:200]!r}, {problem}")

    numbers = {text: whole_number(text) for text in dict.fromkeys(texts)}
    names = [text for text, number in numbers.items() if number is None]
    for name in names:
        if classes is not None and composed(name) in classes:
            continue
        if _MISSING.fullmatch(name):
            raise refuse(name, "which means that it is missing. Fill it in, or remove the line.")
        if table.encoding == "cp1252" and _GARBLED.search(name):
            raise refuse(
                name,
                "if it is read as Windows-1252, since it is not in UTF-8. Save the file as UTF-8, "
                "or if that name is right, list all in classes=.",
            )
        if _NUMBERS.fullmatch(name) or "\n" in name:
            raise refuse(name, "which is neither a whole number nor a name. Correct it.")
    if classes is None and not names:
        return numbers
    if classes is None and len(names) < len(numbers):
        raise refuse(
            names[0],
            "but others have a whole number. Correct it, or if all are names, list them in "
            "classes=.",
        )
    spellings: dict[str, str] = {}
    for name in names if classes is None else ():
        key = unicodedata.normalize("NFKC", name).casefold().rstrip(".") if name[1:] else name
        if composed(first := spellings.setdefault(key, name)) != composed(name):
            raise refuse(
                name,
                f"and another {first[:200]!r}. Spell a class in one way, or if these are two, list "
                f"all in classes=.",
            )
    return {text: composed(text) for text in numbers}
