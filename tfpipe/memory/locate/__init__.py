"""Finding where a leak is: the objects, their holders, the line and the tf.data stage."""
