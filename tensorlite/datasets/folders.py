def read_pictures(files, reading):
    raise NotImplementedError
