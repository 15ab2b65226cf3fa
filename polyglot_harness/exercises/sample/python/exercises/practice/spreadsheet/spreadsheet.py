def evaluate(cells):
    pass
