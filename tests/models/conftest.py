import pytest

from tests.models.published import write_checkpoint


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A ResNet-18 of 20 classes, with PyTorch's names."""
    return write_checkpoint(tmp_path_factory.mktemp("weights") / "model.safetensors", "resnet18")
