"""The real documents that the bundled model is trained on."""
