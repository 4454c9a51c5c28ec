"""The geometry of EAST: quads, maps, augmentation, decoding and the metric. Arrays in, arrays out."""
