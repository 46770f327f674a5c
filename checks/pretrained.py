"""Loads published models, and fails if their results are over 1e-3 from transformers' or timm's.

It downloads 700 MB. Language models must also continue a text with the same tokens.
"""

import sys

import numpy as np
import timm
import torch
import transformers

from benchmarks import runners as r
from nnkit import models

LIMIT = 1e-3
MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "facebook/dinov2-small",
    "timm/convnext_atto.d2_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/mobilenetv3_small_100.lamb_in1k",
    "microsoft/resnet-50",
]
TEXTS = ["The three primary colours of light are red, green and", "Água mole em pedra dura"]


def their_model(name: str) -> torch.nn.Module:
    if name.startswith("timm/"):
        return timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0])
    return kind.from_pretrained(name, dtype="float32")


def largest_difference(name: str) -> float:
    ours, theirs = models.from_pretrained(name), their_model(name)
    if isinstance(ours, models.TextModel):
        ids, mask = x = ours.tokenize(TEXTS)
        expected_ids = transformers.AutoTokenizer.from_pretrained(name)(TEXTS)["input_ids"]
        if [row[keep].tolist() for row, keep in zip(ids, mask)] != expected_ids:
            sys.exit(f"{name} makes other tokens of a text.")
        y = theirs(input_ids=torch.tensor(ids).long(), attention_mask=torch.tensor(mask).long())
    else:
        waves = np.sin(np.arange(3 * 300 * 400, dtype=np.float32).reshape(3, 300, 400) ** 1.1 / 99)
        x = (np.stack([ours.preprocess(image) for image in (waves**2, np.sort(waves**2))]),)
        y = theirs(torch.tensor(x[0]))
    if isinstance(ours, models.LanguageModel):
        prompt = ids[:1, : mask[0].sum()]
        text = theirs.generate(torch.tensor(prompt).long(), max_new_tokens=20, do_sample=False)
        if ours.generate(prompt, 20).tolist() != text.tolist():
            sys.exit(f"{name} continues a text with other tokens.")
    return float(abs(ours(*x).array - (y if torch.is_tensor(y) else y[0]).numpy()).max())


def main() -> None:
    parser = r.new_parser("pretrained", __doc__, package="checks")
    parser.add_argument(
        "models", nargs="*", default=MODELS, help="ids (default: one of each family)"
    )
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    differences = {}
    for name in args.models:
        differences[name] = largest_difference(name)
        print(f"{differences[name]:.1e}  {name}", flush=True)
    r.save(args.json, differences)
    if failed := [name for name, difference in differences.items() if not difference <= LIMIT]:
        sys.exit(f"More than {LIMIT} apart: {', '.join(failed)}")


if __name__ == "__main__":
    main()
