def render(lines, discount=0):
    pass
