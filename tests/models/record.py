"""Records the names, shapes and logits of torchvision's and timm's models in recorded.npz.

Run `python -m tests.models.record` with both installed. The file is from torchvision 0.29.1 and
timm 1.0.32. They run in float64, so that a test sees only our rounding.
"""

import json
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision

from tests.models.weights import CLASSES, array_for, images_for

recorded = {}
for name in "resnet18", "resnet34", "resnet50", "vgg16", "mobilenet_v2":
    for library in "torchvision", "timm":
        with torch.device("meta"):
            if library == "timm":
                theirs = name.replace("mobilenet_v2", "mobilenetv2_100")
                model = timm.create_model(theirs, num_classes=CLASSES)
            else:
                model = torchvision.models.get_model(name, num_classes=CLASSES)
        shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
        arrays = {key: torch.tensor(array_for(name, key, shape)) for key, shape in shapes.items()}
        model.load_state_dict(arrays, assign=True)
        model.double().eval().requires_grad_(False)
        recorded[f"{name}/{library}/shapes"] = np.array(json.dumps(shapes).encode())
        for i, x in enumerate(images_for(name)):
            recorded[f"{name}/{library}/{i}"] = y = model(torch.tensor(x).double()).numpy()
            print(name, library, x.shape, "largest", abs(y).max(), "apart", abs(y[0] - y[1]).max())
np.savez_compressed(Path(__file__).with_name("recorded.npz"), **recorded)
