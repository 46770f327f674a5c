"""A tokenizer for the small checkpoints: the word w7 has the id 7."""

from tokenizers import Tokenizer, models, pre_tokenizers


def with_tokenizer(folder):
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(50)}, unk_token="w1"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_padding(length=12)  # as published ones often do
    tokenizer.enable_truncation(2)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
