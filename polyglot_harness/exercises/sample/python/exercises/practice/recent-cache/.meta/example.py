class RecentCache:
    def __init__(self, capacity):
        if capacity < 1:
            raise ValueError("capacity must be positive")
        self._capacity = capacity
        self._values = {}

    def __len__(self):
        return len(self._values)

    def put(self, key, value):
        self._values.pop(key, None)
        self._values[key] = value
        if len(self._values) <= self._capacity:
            return None
        oldest = next(iter(self._values))
        del self._values[oldest]
        return oldest

    def get(self, key):
        self._values[key] = self._values.pop(key)
        return self._values[key]
