import pytest


def small_backbone(images, name):
    from tfpipe.frameworks import keras
    from tfpipe.networks.layers import activate, batch_norm, conv2d

    features, stages = keras.layers.Rescaling(1 / 64, -2, name="standardise")(images), []
    for number in range(1, 6):
        features = conv2d(features, 16, 3, f"conv{number}", stride=2)
        features = activate(batch_norm(features, f"bn{number}"), f"relu{number}")
        stages.append(features)
    return stages[1:]


def _shrink_east():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfpipe.networks.backbones.resnet.resnet", small_backbone)
        patch.setattr("tfpipe.tasks.task.write_saved_model", lambda model, folder: None)
        yield


# EAST on five convolutions in the ResNet's place, and exported as ONNX alone: it builds and trains in seconds.
small_east = pytest.fixture(_shrink_east, name="small_east")
small_east_for_the_module = pytest.fixture(_shrink_east, scope="module", name="small_east_for_the_module")
