"""Tables of labels, and class names whose numbers must agree between data sets."""

import numpy as np
import pytest

from nnkit import datasets as D
from tests.datasets.test_images import encoded, write

PATHS = ["my cats/1.png", "café.png", "a,b.png"]
NUMBERS, NAMES = [2, 0, 1], ["sea lion", "ant", "bee"]
IMAGES = {path: encoded(np.uint8([[i]])) for i, path in enumerate(PATHS)}


def table(heading, row, labels=NUMBERS):
    rows = [row.format(i=i, n=i + 1, p=p, t=t) for i, (p, t) in enumerate(zip(PATHS, labels))]
    return "".join(f"{line}\n" for line in [heading, *rows])


def load(folder, text, **options):
    write(folder, IMAGES | {"t.csv": text if isinstance(text, bytes) else text.encode()})
    return D.LabeledImageDataset(folder / "t.csv", folder, **options)


def contents(data):
    return [(image.item(), label.item()) for image, label in data]


@pytest.mark.parametrize("labels", [NUMBERS, NAMES])
@pytest.mark.parametrize(
    ("heading", "row"),
    [
        (",path,label", '{i},"{p}",{t}'),
        (",0,1", '{i},"{p}",{t}'),
        ("", '{i},"{p}",{t}'),
        (",Unnamed: 0,photo,kind", '{i},7{i},"{p}",{t}'),
        ('"","file","species"', '"{n}","{p}","{t}"'),
        ('"file" "species"', '"{n}" "{p}" "{t}"'),
        ("label,path", '{t},"{p}"'),
        ("", "{t}\t{p}"),
        ("Bild;Klasse", "{p};{t}"),
        ("id,image,width,class,notes", '{n},"{p}",64,{t},"two\nlines"'),
        ("species;file;id;Remarks", "{t};{p};{n};ok"),
        ("path|label_name|label", "{p}|x{i}|{t}"),
        ("Photos of 2024;;\n;;\nfile;animal;", "{p};{t};"),
        ("sep=;\n#;file;label", "{n};{p};{t}"),
    ],
)
def test_a_table_as_it_is_saved_reads_like_the_clean_one(tmp_path, heading, row, labels):
    data = load(tmp_path, table(heading, row, labels))
    assert contents(data) == [(0, 2), (1, 0), (2, 1)]
    assert data.classes == (sorted(NAMES) if labels is NAMES else None)
    assert [image.item() for image in D.ImageDataset(tmp_path / "t.csv", tmp_path)] == [0, 1, 2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_keep_their_letters(tmp_path, encoding):
    data = load(tmp_path, table("", "{p};{t}", ["œuf", "É", "ß"]).encode(encoding))
    assert data.classes == ["É", "ß", "œuf"]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("shift_jis", "猫"),
        ("cp1251", "кот"),
        ("cp1251", "кошка 2"),
        ("gbk", "狗"),
        ("euc_kr", "개"),
    ],
)
def test_names_in_another_encoding_are_refused(tmp_path, encoding, name):
    with pytest.raises(ValueError, match=r"Line 2.*UTF-8"):
        load(tmp_path, f"my cats/1.png,ant\nmy cats/1.png,{name}\n".encode(encoding))


@pytest.mark.parametrize(
    ("name", "classes"), [("Größe", None), ("côte d’été", None), ("5 €", ["5 €"])]
)
def test_western_names_are_not_taken_for_garbled(tmp_path, name, classes):
    assert load(tmp_path, f"café.png,{name}\n".encode("cp1252"), classes=classes).classes == [name]


def test_utf8_is_never_taken_for_windows_1252(tmp_path):
    data = load(tmp_path, "猫/0.png,猫\n猫/1.png,猫\n猫/2.png,œuf\ndog/3.png,dog\ndog/4.png,猫\n")
    assert data.classes == ["dog", "œuf", "猫"]


@pytest.mark.parametrize("stored", ["\xe9/e\u0301.png", "e\u0301/\xe9.png"])
def test_a_name_may_be_composed_or_not(tmp_path, stored):
    write(tmp_path, {stored: IMAGES["café.png"]})
    data = load(tmp_path, "\xe9/\xe9.png \xe9mu\ne\u0301/e\u0301.png e\u0301mu\n")
    assert contents(data) == [(1, 0), (1, 0)] and data.classes == ["\xe9mu"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("file;age;kind", "{p};{i};{t}"), "'age', 'kind'.*label_column"),
        (table(",path", '{i},"{p}"'), "no column of labels"),
        (table("path", "{p}"), "no column of labels"),
        (table("path;x;y", "{p};{i};{t}"), "'x', 'y'"),
        (table("path;label", "{p};{t}", ["cat", "dog", "Cat"]), "Line 4.*'Cat'.*'cat'.*classes="),
        (table("image;mask;label", "{p};m{i}.png;{t}"), "two columns of images"),
        (table("path;label", "{p};{t}", ["ant", "NA", "bee"]), "Line 3.*missing"),
        (table("path;label", "{p};{t}", [1, 2, ""]), "Line 4.*missing"),
        (table("path;label", "{p};{t}", [1, "1O", 2]), "Line 3.*'1O'.*classes="),
        (table("path;label", "{p};{t}", ["0,5", "1,5", "2,5"]), "Line 2.*whole number"),
        (table("path;label", "{p};{t}") + "Total;3\n", "Line 5"),
        (table("a.pgn;1", "{p};{t}"), "Line 1"),
        (table("a.pgn;ant", "{p};{t}", NAMES), "Line 1"),
        ("path,label\ncafé.png,cat\ncafé.png,lion,sea\n", "Line 3.*more columns"),
    ],
    ids=range(14),
)
def test_an_ambiguous_table_is_explained(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, text)


def test_the_options_settle_it(tmp_path):
    text = table("file;age;kind", "{p};{i};{t}", ["7", "NA", "B"])
    for column in "kind", 2, -1:
        data = load(tmp_path, text, label_column=column, classes=["NA", "B", "7"])
        assert contents(data) == [(0, 2), (1, 0), (2, 1)]
    with pytest.raises(ValueError, match=r"label_column must be.*file, age, kind"):
        load(tmp_path, text, label_column="sort")


@pytest.fixture(params=["folder", "table"])
def save(request, tmp_path):
    """Saves a set with an image for each class, and returns a function that opens it."""

    def save(name, classes):
        if request.param == "folder":
            write(tmp_path / name, {f"{kind}/1.png": IMAGES["café.png"] for kind in classes})
            return lambda **options: D.ImageFolder(tmp_path / name, **options)
        rows = "".join(f"café.png,{kind}\n" for kind in classes)
        write(tmp_path, IMAGES | {f"{name}.csv": rows.encode()})
        return lambda **options: D.LabeledImageDataset(
            tmp_path / f"{name}.csv", tmp_path, **options
        )

    return save


def labels_of(data):
    return [int(label) for _, label in data]


@pytest.mark.parametrize(
    ("train", "other"), [("train", "val"), ("Training", "Testing"), ("pets_train", "pets_valid")]
)
def test_a_set_takes_the_classes_of_the_training_set_beside_it(save, train, other):
    save(train, "abc"), save("wild_train", "bcd")
    data = save(other, "bc")()
    assert labels_of(data) == [1, 2] and data.classes == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("name", "classes", "message"),
    [("val", "bx", "has images in x"), ("test", "xy", "in x, y"), ("unseen", "bc", "label 0")],
)
def test_other_classes_than_in_training_are_an_error(save, name, classes, message):
    save("train", "abc")
    with pytest.raises(ValueError, match=f"{message}.*classes="):
        save(name, classes)()
    assert labels_of(save(name, classes)(classes=classes)) == [0, 1]


@pytest.mark.parametrize("classes", ["bc", "ac", "ax", "BC"])
def test_sets_in_use_together_must_agree(save, classes):
    train, other = save("one/a", "abc")(), save("two/b", classes)
    with pytest.raises(ValueError, match=r"other classes than .*one/a.*classes=train\.classes"):
        other()
    train.cycle = train
    del train
    assert labels_of(other()) == [0, 1]


def test_sets_that_cannot_be_mistaken_are_let_be(save):
    kept = [save(name, classes)() for name, classes in [("a", "bc"), ("b", "b"), ("c", "xy")]]
    assert [data.classes for data in kept] == [["b", "c"], ["b"], ["x", "y"]]
    assert save("c", "wxy")().classes == ["w", "x", "y"]  # read again, as in a notebook


def test_pairs_may_have_names():
    train = D.LabeledImageDataset([("1.png", "dog"), ("2.png", "cat")])
    assert train.classes == ["cat", "dog"]
    with pytest.raises(ValueError, match="label 0 would be 'dog' here and 'cat' there"):
        D.LabeledImageDataset([("3.png", "dog")])
    with pytest.raises(ValueError, match=r"2\.png is nan"):
        D.LabeledImageDataset([("1.png", "dog"), ("2.png", np.nan)])
