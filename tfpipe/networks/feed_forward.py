"""A small classifier for rows of numbers."""

from collections.abc import Sequence

from tfpipe.frameworks import keras


def build_feed_forward(feature_count: int, hidden_units: Sequence[int], class_count: int) -> keras.Model:
    """[batch, feature_count] -> [batch, class_count] logits."""
    rows = features = keras.Input((feature_count,), name="features")
    for number, units in enumerate(hidden_units, 1):
        features = keras.layers.Dense(units, activation="relu", name=f"hidden{number}")(features)
    logits = keras.layers.Dense(class_count, dtype="float32", name="logits")(features)
    return keras.Model(rows, logits, name="feed_forward")
