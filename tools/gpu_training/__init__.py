"""How the bundled models are trained: on a GPU, from scenes that are drawn while it runs."""
