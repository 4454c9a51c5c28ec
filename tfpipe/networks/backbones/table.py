"""The backbones that EAST can be built on. This loads no framework, so that detection can check a model's name."""

from typing import TYPE_CHECKING, Literal, NamedTuple


class Backbone(NamedTuple):
    builder: str
    """`module:function` in this folder: (images, the backbone's name) -> features at strides 4, 8, 16 and 32."""
    timm_name: str
    """Of its ImageNet weights. The builder names its layers as that file does, with `_` for `.`."""
    has_resnet_stem: bool
    """Whether it starts with `standardise`, a 7x7 convolution and a ReLU, which the INT8 export rewrites for speed."""
    pruned_from: str | None = None
    """The backbone of the same layers with more filters, whose weights it starts from."""


BACKBONES = {
    "resnet18": Backbone("resnet:resnet", "resnet18.a1_in1k", has_resnet_stem=True),
    "resnet34": Backbone("resnet:resnet", "resnet34.a1_in1k", has_resnet_stem=True),
    "resnet50": Backbone("resnet:resnet", "resnet50.a1_in1k", has_resnet_stem=True),
}
BACKBONES |= {
    f"{name}-half": BACKBONES[name]._replace(pruned_from=name) for name in ("resnet18", "resnet34", "resnet50")
}

if TYPE_CHECKING:
    type BackboneName = str
else:
    # Settings are checked against their annotations as they are read.
    BackboneName = Literal[*BACKBONES]
