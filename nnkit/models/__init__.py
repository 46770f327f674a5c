"""Models that load published weights, and adapters for fine-tuning them.

``from_pretrained`` picks the architecture from a checkpoint's ``config.json``. The functions that
are named after an architecture take the same two arguments and return an ``ImageClassifier``.

``weights`` is None for random weights, or one of these:

- A safetensors file with torchvision's or timm's names, or a folder with ``model.safetensors``.
- A safetensors or NPZ file that nnkit saved from such a model.
- A Hugging Face id such as ``"timm/resnet18.a1_in1k"``, which is downloaded once and cached.

timm's ``config.json``, on the hub or beside ``model.safetensors``, sets the preprocessing and the
pooling. One that describes a network that nnkit cannot build is an error.

``num_classes`` replaces the head by a new one of that size, unless the weights have that many
classes already. The default is the number in the weights, or else 1,000.
"""

from nnkit.models._base import ImageClassifier
from nnkit.models._language_model import LanguageModel
from nnkit.models._text import TextModel
from nnkit.models._text_encoder import TextEncoder
from nnkit.models.lora import add_lora, load_lora, merge_lora, save_lora
from nnkit.models.mobilenet import mobilenet_v2
from nnkit.models.pretrained import from_pretrained
from nnkit.models.resnet import resnet18, resnet34, resnet50
from nnkit.models.vgg import vgg16

__all__ = [
    "ImageClassifier",
    "LanguageModel",
    "TextEncoder",
    "TextModel",
    "add_lora",
    "from_pretrained",
    "load_lora",
    "merge_lora",
    "mobilenet_v2",
    "resnet18",
    "resnet34",
    "resnet50",
    "save_lora",
    "vgg16",
]
