"""``python -m nnkit check``."""

import json
import re

import pytest

from nnkit.compat import _registry
from nnkit.compat._check import check
from tests.kernels.process import run_python

BAD = "import chainer\nchainer.nothing\n"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import chainer.functions as F\nF.relu(F.nope(1)).shape", ["2 functions.nope"]),
        ("from chainer.links import (Linear,\n Nope as N)\nN()", ["2 links.Nope", "3 links.Nope"]),
        ("import chainer.links.made.up", ["1 links.made"]),
        ("from chainer.made import *", ["1 made"]),
        ("import chainer\nG = chainer.functions\nG.nope", ["3 functions.nope"]),
        ("def f():\n  return L.Nope\nfrom chainer import links as L", ["2 links.Nope"]),
        ("from chainer import *\nlinks.Nope, Variable, mine", ["2 links.Nope"]),
        ("from chainer.links import *\nTheanoFunction()", ["2 links.TheanoFunction"]),
        ("try: import chainer\nexcept ImportError: chainer = None\nchainer.nope", ["3 nope"]),
        ("import chainer\nclass A(chainer.Nope):\n  chainer = 1", ["2 Nope"]),
        ("import chainer\nclass A:\n  chainer = 1\n  def f(): chainer.nope", ["4 nope"]),
        ("from chainer import dataset\ndef f(dataset): dataset.mine\ndataset.no", ["3 dataset.no"]),
        ("from chainer import optimizer\noptimizer = f()\noptimizer.setup()", []),
        ("from chainer import link\n[link.W for link in f()]\nlambda link: link.W", []),
        ("from chainer import cuda\ncuda.cupy.zeros, cuda.available, '\\d'", []),
        ("import chainer\nchainer.mine = 1\nchainer.mine, chainer.config.mine", []),
        ("from .chainer import nope\nimport chainercv.nope\nimport chainerx", []),
    ],
)
def test_names_are_followed(tmp_path, capsys, source, expected):
    (tmp_path / "a.py").write_text(source)
    assert check([tmp_path]) == (1 if expected else 0)
    found = re.findall(r"a\.py:(\d+): nnkit lacks chainer\.([\w.]+)", capsys.readouterr().out)
    assert [" ".join(each) for each in found] == expected


def test_a_name_that_only_raises_is_listed(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(_registry.ADDED, "links.Gone", type("Gone", (), {"_unsupported": "use X"}))
    (tmp_path / "a.py").write_text("from chainer.links import Gone")
    assert check([tmp_path]) == 1
    assert "a.py:1: nnkit does not support chainer.links.Gone: use X" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.py", b"print 'old'"),
        ("a.py", b"x = '\xe9'"),
        ("a.py", b"# coding: nothing\n"),
        ("a.py", b"x\0"),
        ("a.py", b"x = 1" + b" + 1" * 5000),
        ("a.ipynb", b"{"),
        ("a.ipynb", b"[]"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_the_scan_goes_on_after_a_bad_file(tmp_path, capsys, name, content):
    (tmp_path / name).write_bytes(content)
    assert check([tmp_path]) == 2
    (tmp_path / "b.py").write_bytes(b"# coding: latin-1 \xe9\n" + BAD.encode())
    capsys.readouterr()
    assert check([tmp_path]) == 1
    first, second, _ = capsys.readouterr().out.splitlines()
    assert name in first and "not checked" in first and "b.py:3: nnkit lacks" in second


def test_checking_nothing_is_no_success(tmp_path, capsys):
    assert check([tmp_path]) == check([tmp_path / "nothing.py"]) == 2
    assert "nothing.py: not checked: " in capsys.readouterr().out


def test_notebooks(tmp_path, capsys):
    sources = ["%matplotlib inline\nimport chainer", "%%bash\nls -l a b", "!ls\nchainer.nope"]
    cells = [{"cell_type": "code", "source": source.splitlines(True)} for source in sources]
    cells.append({"cell_type": "markdown", "source": "Some words"})
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": cells}))
    assert check([tmp_path]) == 1
    finding, _ = capsys.readouterr().out.splitlines()
    assert finding.endswith("a.ipynb:cell 3:2: nnkit lacks chainer.nope")


def test_the_command_runs_nothing_and_skips_environments(tmp_path):
    for folder in "env", ".hidden", "src":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.py").write_text("print('ran')\n" + BAD)
    (tmp_path / "env" / "pyvenv.cfg").touch()
    done = run_python("-m", "nnkit", "check", tmp_path)
    assert (done.returncode, done.stderr) == (1, "")
    finding, summary = done.stdout.splitlines()
    assert finding == f"{tmp_path / 'src' / 'a.py'}:3: nnkit lacks chainer.nothing"
    assert "docs/chainer.md" in summary
