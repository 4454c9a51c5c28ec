import pytest

from tests.tasks.bars import small_backbone


def _shrink_east():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfpipe.networks.backbones.resnet.resnet", small_backbone)
        patch.setattr("tfpipe.tasks.task.write_saved_model", lambda model, folder: None)
        yield


# EAST on five convolutions in the ResNet's place, and exported as ONNX alone: it builds and trains in seconds.
small_east = pytest.fixture(_shrink_east, name="small_east")
small_east_for_the_module = pytest.fixture(_shrink_east, scope="module", name="small_east_for_the_module")
