from examples import gpt


def test_it_learns_what_needs_a_memory(tmp_path, capsys):
    # What follows "é-" depends on the letter before, so no model of one character gets to 0.4 bits.
    (text := tmp_path / "text.txt").write_text("aé-bé-cé-" * 300, "utf-8")
    options = "--steps", "100", "--width", "32", "--depth", "1"
    gpt.main(["--text", str(text), "--out", str(tmp_path), *options])
    sample, _, score, _ = capsys.readouterr().out.splitlines()
    assert float(score.split()[-1]) < 0.2
    assert sample.count("aé-bé-cé-") > 25  # also after the caches have started again
