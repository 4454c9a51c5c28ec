"""Trained models at work: finding, running, scoring and exporting them."""
