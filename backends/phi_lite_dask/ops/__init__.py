"""A file per op family: the graph that it builds, then what its tasks do."""
