import re

from tests import pages
from tests.examples.clothes import write_photos


def test_the_tutorial_goes_from_photos_to_predictions(tmp_path):
    write_photos(tmp_path / "photos", 60)
    (tmp_path / "new").mkdir()
    for path in list(write_photos(tmp_path / "unseen", 10, start=60).glob("*/*")):
        path.rename(tmp_path / "new" / f"{path.parent.name}-{path.name}")

    def predictions():
        output = pages.printed_by(pages.blocks_of("docs/tutorial.md"), tmp_path)
        return re.findall(r"(\w+)-\d+\.\w+: (\w+) \((\d+)%", output)

    first = predictions()
    assert len(first) == 30 and sum(truth == guess for truth, guess, _ in first) >= 26
    assert (tmp_path / "result/loss.png").exists()
    assert predictions() == first  # from the finished run's snapshot
