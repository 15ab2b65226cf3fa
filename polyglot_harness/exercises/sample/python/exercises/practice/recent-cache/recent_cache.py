class RecentCache:
    def __init__(self, capacity):
        pass

    def put(self, key, value):
        pass

    def get(self, key):
        pass
