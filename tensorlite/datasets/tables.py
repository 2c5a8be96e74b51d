class UnlabelledError(Exception):
    pass


def read_table(file, reading):
    raise NotImplementedError
