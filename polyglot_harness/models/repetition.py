"""Tell a reply that will never end from one that is long."""

# Only exact repetition counts: the verses of a song and the rows of a table differ. A table's rows may be all alike,
# so the repeated stretch must also be longer than any honest answer.
ENDLESS = 50_000  # characters
ENDLESS_AT_TIME_OUT = 5_000  # the reply cannot be finished in any case, and the question is only whose fault that is
LONGEST_REPLY = 4_000_000
_FEWEST_REPEATS = 5


def repeats_itself(text: str, stretch: int) -> bool:
    """Whether the last `stretch` characters are one passage, over and over."""
    if len(text) < stretch:
        return False
    tail = text[-stretch:]
    period = tail.find(tail[: stretch - stretch // _FEWEST_REPEATS], 1)
    return period > 0 and tail[period:] == tail[:-period]
