"""One call to train: the loop, the input and arithmetic of a step, evaluation and monitoring."""
