"""Image classifiers that load published weights.

Each function takes the same two arguments and returns an ``ImageClassifier``.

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
from nnkit.models.mobilenet import mobilenet_v2
from nnkit.models.resnet import resnet18, resnet34, resnet50
from nnkit.models.vgg import vgg16

__all__ = ["ImageClassifier", "mobilenet_v2", "resnet18", "resnet34", "resnet50", "vgg16"]
