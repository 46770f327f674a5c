"""The sample of Fashion-MNIST, written out as people keep photos."""

import numpy as np
from PIL import Image

import nnkit
from examples.make_sample import SAMPLE

CLASSES = {1: "trousers", 7: "shoes", 8: "bags"}


def write_photos(folder, per_class, start=0):
    """Writes a folder for each class, of JPEG and PNG files of several sizes."""
    train, _ = nnkit.datasets.get_fashion_mnist(ndim=2, scale=255.0, root=SAMPLE)
    images, labels = nnkit.dataset.concat_examples(train[:])
    for label, name in CLASSES.items():
        (folder / name).mkdir(parents=True)
        for i, pixels in enumerate(images[labels == label][start : start + per_class]):
            photo = Image.fromarray(pixels.astype(np.uint8)).resize((48 + i % 5, 48 + i % 3))
            photo.save(folder / name / f"{i}.{'JPG' if i % 2 else 'png'}")
    return folder
