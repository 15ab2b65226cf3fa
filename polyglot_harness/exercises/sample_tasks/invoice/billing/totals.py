def total(lines, discount=0):
    pass
