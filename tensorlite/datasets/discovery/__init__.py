"""Finding a data set's files, and which of them belong together."""
