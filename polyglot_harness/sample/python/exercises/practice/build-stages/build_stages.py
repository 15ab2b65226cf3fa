def stages(needs):
    pass
