"""A tokenizer for the small checkpoints: the word w7 has the id 7."""

import json

from tokenizers import Tokenizer, models, pre_tokenizers

# Published files often have these.
TRUNCATION = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
PADDING = {"direction": "Right", "strategy": {"Fixed": 12}, "pad_to_multiple_of": None}
PADDING |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "w0"}


def with_tokenizer(folder):
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(50)}, unk_token="w1"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    settings = json.loads(tokenizer.to_str()) | {"truncation": TRUNCATION, "padding": PADDING}
    (folder / "tokenizer.json").write_text(json.dumps(settings))
    return folder
