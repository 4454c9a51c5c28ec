"""Keras networks and losses, in `keras.ops` alone so that they run on any backend."""
