"""Taking readings of a process and counts of its objects, and keeping them as a recording."""
