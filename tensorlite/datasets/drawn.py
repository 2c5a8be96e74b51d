def drawn_letters(notify):
    raise NotImplementedError
