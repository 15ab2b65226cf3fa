"""Numbers and names as they stand in a sentence."""


def printable(text: str) -> str:
    """One line, with each control character spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def signed(change: float) -> str:
    """One decimal, or more where that would show a change as none."""
    return f"{change:+.1g}" if 0.001 <= abs(change) < 0.05 else f"{change:+z.1f}".replace("+0.0", "0.0")


def p_text(p_value: float) -> str:
    """Three digits, or more where those would round up to the threshold."""
    if p_value < 0.0001:
        return "< 0.0001"
    return f"{p_value:.8g}" if f"{p_value:.3g}" == "0.05" else f"{p_value:.3g}"
