def summarize(pages):
    pass
