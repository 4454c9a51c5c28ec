import numpy as np
import pytest
from safetensors.numpy import save_file

from tfpipe.errors import InputError, TfpipeError
from tfpipe.frameworks import keras, tf
from tfpipe.networks.backbones import imagenet
from tfpipe.networks.east import assign_weights, backbone_features, build_east
from tfpipe.networks.layers import FusedBatchNormalization


def backbone_model(name):
    images = keras.Input((None, None, 3))
    return keras.Model(images, backbone_features(images, name))


@pytest.mark.parametrize(
    ("name", "weights"), [("resnet18", 11_176_512), ("resnet34", 21_284_672), ("resnet50", 23_508_032)]
)
def test_each_backbone_has_the_published_number_of_weights(name, weights):
    assert sum(np.prod(weight.shape) for weight in backbone_model(name).trainable_weights) == weights


def test_the_network_survives_keras_saving(tmp_path):
    model, images = build_east(geometry="QUAD"), np.random.default_rng(0).integers(0, 256, (2, 32, 64, 3), np.uint8)
    model.save(tmp_path / "east.keras")
    before, after = model(images), keras.saving.load_model(tmp_path / "east.keras")(images)
    assert (before["score"].shape, before["geometry"].shape) == ((2, 8, 16, 1), (2, 8, 16, 8))
    np.testing.assert_array_equal(before["geometry"], after["geometry"])


def test_fused_normalisation_trains_as_keras_own_does():
    inputs = tf.constant(np.random.default_rng(0).normal(3, 2, (2, 3, 3, 4)), tf.float32)
    results = []
    for layer in (FusedBatchNormalization(momentum=0.5), keras.layers.BatchNormalization(momentum=0.5)):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = layer(inputs, training=True)
            total = tf.reduce_sum(outputs**3)
        gradients = tape.gradient(total, [inputs, *layer.trainable_weights])
        results.append([outputs, *gradients, layer.moving_mean, layer.moving_variance])
    for fused, plain in zip(*results, strict=True):
        np.testing.assert_allclose(np.array(fused), np.array(plain), rtol=1e-3, atol=1e-4)


def test_timm_arrays_land_in_their_layers(tmp_path, monkeypatch):
    kernel = np.random.default_rng(0).random((128, 64, 1, 1), np.float32)
    arrays = {
        "layer2.0.downsample.0.weight": kernel,
        "bn1.running_var": np.full(64, 7, np.float32),
        "bn1.num_batches_tracked": np.zeros(1, np.int64),
        "fc.weight": np.zeros((10, 512), np.float32),
    }
    save_file(arrays, tmp_path / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: str(tmp_path / "model.safetensors"))
    model = backbone_model("resnet18")
    assign_weights(model, imagenet.imagenet_weights("resnet18"))
    np.testing.assert_array_equal(model.get_layer("layer2_0_downsample_0").kernel[0, 0], kernel[..., 0, 0].T)
    assert model.get_layer("bn1").moving_variance[0] == 7
    with pytest.raises(InputError, match="bn1/gamma"):
        assign_weights(model, {"bn1/gamma": np.zeros(3)})


def test_a_failed_download_says_what_to_do(monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    with pytest.raises(TfpipeError, match=r"no route.*--init"):
        imagenet.imagenet_weights("resnet18")
