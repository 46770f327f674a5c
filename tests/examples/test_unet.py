import re

import pytest

pytest.importorskip("matplotlib", reason="the example needs matplotlib")

from examples import unet


def test_it_learns_to_find_the_clothes(tmp_path, capsys):
    unet.main(["--steps", "160", "--width", "4", "--out", str(tmp_path)])
    iou, baseline = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert iou > 2 * baseline > 20
    assert (tmp_path / "masks.png").read_bytes().startswith(b"\x89PNG")
