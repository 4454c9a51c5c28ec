"""Finding a source's label files, their format, and the image that each belongs to."""
