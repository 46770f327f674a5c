"""Records what Chainer 7.8.1 does: ``python -m tests.training.record``."""

import json
import shutil
import tempfile
from pathlib import Path

import chainer

from tests.training import scenes

HERE = Path(__file__).parent

with tempfile.TemporaryDirectory() as out:
    trainer = scenes.full_trainer(chainer, out)
    trainer.run()
    shutil.copyfile(f"{out}/snapshot_iter_4", HERE / "chainer_snapshot.npz")
    results = {
        "log": trainer.get_extension("LogReport").log,
        "rates": [scenes.rates(chainer, out, row) for row in scenes.SCHEDULES],
        "epoch_rates": [scenes.rates(chainer, out, row, (1, "epoch")) for row in scenes.SCHEDULES],
        "firings": [scenes.firings(chainer, out, row) for row in scenes.TRIGGERS],
    }
(HERE / "chainer.json").write_text(json.dumps(results) + "\n")
