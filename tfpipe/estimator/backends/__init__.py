"""What differs between TensorFlow and JAX, and between devices."""
