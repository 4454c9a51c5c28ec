"""The feature extractors that EAST is built on, and their pretrained weights."""
