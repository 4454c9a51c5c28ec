"""Each task joins a record schema, a data set, a model and a metric."""
