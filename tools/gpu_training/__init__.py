"""Training on a GPU, from scenes that are drawn while it runs."""
