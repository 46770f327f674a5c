import re

from tests.examples.clothes import write_photos
from tests.kernels.process import ROOT, output_of


def test_the_tutorial_goes_from_photos_to_predictions(tmp_path):
    write_photos(tmp_path / "photos", 60)
    (tmp_path / "new").mkdir()
    for path in list(write_photos(tmp_path / "unseen", 10, start=60).glob("*/*")):
        path.rename(tmp_path / "new" / f"{path.parent.name}-{path.name}")
    page = (ROOT / "docs/tutorial.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    program = "\n".join([f"import os; os.chdir({str(tmp_path)!r})", *blocks])

    def predictions():
        output = output_of("-W", "error", "-c", program)
        return re.findall(r"(\w+)-\d+\.\w+: (\w+) \((\d+)%", output)

    first = predictions()
    assert len(first) == 30 and sum(truth == guess for truth, guess, _ in first) >= 26
    assert (tmp_path / "result/loss.png").exists()
    assert predictions() == first  # from the finished run's snapshot
