"""Bytes to values and back: frames, CRCs and the `tf.train.Example` wire format."""
