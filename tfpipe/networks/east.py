"""The EAST network (Zhou et al., 2017): a backbone, the branch that merges its stages, and the heads."""

import math
import pkgutil
from collections.abc import Callable, Mapping

from numpy.typing import NDArray

from tfpipe.east.types import Geometry
from tfpipe.errors import InputError
from tfpipe.frameworks import keras
from tfpipe.networks.backbones.table import BACKBONES
from tfpipe.networks.layers import Tensor, activate, batch_norm, conv2d
from tfpipe.networks.losses import distillation_loss, east_loss

_MERGE_WIDTHS = (128, 64, 32)
_TYPICAL_DISTANCE_PX = 16.0
_TEXT_SHARE = 0.02


@keras.saving.register_keras_serializable("tfpipe")
class East(keras.Model):
    """uint8 [batch, height, width, 3], sides multiples of 32 -> `score` and `geometry` maps at stride 4.

    The loss needs both outputs and the mask at once, which `compile(loss=...)` cannot express.
    """

    _teach: Callable[[Tensor], Mapping[str, Tensor]] | None = None

    def learn_from(self, teacher: "East") -> None:
        """Adds to the loss how far its maps are from the teacher's. The teacher is not trained, saved or exported."""
        teacher.trainable = False
        # A function hides it from Keras's tracking of layers. Frozen, `training` only allows the faster convolutions.
        self._teach = lambda images: teacher(images, training=True)

    def compute_loss(
        self,
        x: Tensor = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        losses = east_loss(y, y_pred)
        if self._teach:
            losses += distillation_loss(keras.tree.map_structure(keras.ops.stop_gradient, self._teach(x)), y_pred)
        return keras.ops.mean(losses if sample_weight is None else losses * keras.ops.cast(sample_weight, "float32"))


def build_east(
    backbone: str = "resnet18", geometry: Geometry = "RBOX", weights: Mapping[str, NDArray] | None = None
) -> East:
    images = keras.Input((None, None, 3), dtype="uint8", name="images")
    *finer_stages, features = backbone_features(images, backbone)
    for number, (width, finer) in enumerate(zip(_MERGE_WIDTHS, reversed(finer_stages), strict=True), 1):
        features = _merge(features, finer, width, f"merge{number}")
    features = _refine(features, _MERGE_WIDTHS[-1], "merged")
    score = _head(features, 1, "score_head", "sigmoid", bias=math.log(_TEXT_SHARE))
    boxes = _rotated_boxes(features) if geometry == "RBOX" else _corner_offsets(features)
    model = East(images, {"score": score, "geometry": boxes}, name=f"east_{backbone}")
    assign_weights(model, weights or {})
    return model


def backbone_features(images: Tensor, backbone: str) -> list[Tensor]:
    """[batch, height, width, 3] RGB from 0 to 255 -> features at strides 4, 8, 16 and 32."""
    if backbone not in BACKBONES:
        raise InputError(f"there is no backbone {backbone!r}; choose from {', '.join(BACKBONES)}.")
    build = pkgutil.resolve_name(f"tfpipe.networks.backbones.{BACKBONES[backbone].builder}")
    return build(images, backbone)


def _merge(coarse: Tensor, finer: Tensor, width: int, name: str) -> Tensor:
    # The paper enlarges, concatenates, then convolves 1x1. This is the same function, with a quarter of the work on
    # the coarse side and no wide tensor in between.
    coarse = conv2d(coarse, width, 1, f"{name}_coarse")
    coarse = keras.layers.UpSampling2D(2, interpolation="bilinear", name=f"{name}_enlarge")(coarse)
    features = keras.layers.Add(name=f"{name}_add")([coarse, conv2d(finer, width, 1, f"{name}_finer")])
    return _refine(activate(batch_norm(features, f"{name}_add_bn"), f"{name}_add_relu"), width, name)


def _refine(features: Tensor, width: int, name: str) -> Tensor:
    return activate(batch_norm(conv2d(features, width, 3, f"{name}_conv"), f"{name}_bn"), f"{name}_relu")


def _rotated_boxes(features: Tensor) -> Tensor:
    # An exponential has no longest box, and errs in proportion to the distance.
    distances = _head(features, 4, "distance_head", "exponential", bias=math.log(_TYPICAL_DISTANCE_PX))
    angle = _scaled(_head(features, 1, "angle_head", "tanh"), math.pi / 4, "angle")
    return keras.layers.Concatenate(dtype="float32", name="geometry_head")([distances, angle])


def _corner_offsets(features: Tensor) -> Tensor:
    return _scaled(_head(features, 8, "offset_head", "linear"), 2 * _TYPICAL_DISTANCE_PX, "offsets")


def _head(features: Tensor, channels: int, name: str, activation: str, bias: float = 0.0) -> Tensor:
    """Always float32: half precision cannot hold a long line's length to a pixel."""
    return keras.layers.Conv2D(
        channels,
        1,
        activation=activation,
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.01),
        bias_initializer=keras.initializers.Constant(bias),
        dtype="float32",
        name=name,
    )(features)


def _scaled(features: Tensor, factor: float, name: str) -> Tensor:
    return keras.layers.Rescaling(factor, dtype="float32", name=name)(features)


def assign_weights(model: keras.Model, weights: Mapping[str, NDArray]) -> None:
    """Every array must fit the variable that its `layer/variable` name gives. Other variables stay as they are."""
    variables = {variable.path: variable for variable in model.weights}
    for name, array in weights.items():
        if name not in variables or tuple(variables[name].shape) != array.shape:
            raise InputError(f"the weights hold {name} with shape {array.shape}, which {model.name} has no place for.")
        variables[name].assign(array)
