"""From examples to a published data set."""
