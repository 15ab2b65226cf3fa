import re

TOKEN = re.compile(r"SUM|[A-Z]\d+|\d+|\S")
NAME = re.compile(r"[A-Z]\d+")


def evaluate(cells):
    values, started = {}, set()

    def value_of(name):
        if name not in values:
            if name in started:
                raise ValueError("circular reference")
            started.add(name)
            cell = cells.get(name, 0)
            values[name] = cell if isinstance(cell, int) else Formula(cell, value_of).value()
        return values[name]

    return {name: value_of(name) for name in cells}


class Formula:
    def __init__(self, text, value_of):
        self.tokens = ["", *reversed(TOKEN.findall(text))]
        self.value_of = value_of

    def value(self):
        self.expect("=")
        value = self.sum()
        self.expect("")
        return value

    def accept(self, pattern):
        return self.tokens.pop() if re.fullmatch(pattern, self.tokens[-1]) else None

    def expect(self, pattern):
        token = self.accept(pattern)
        if token is None:
            raise ValueError("bad formula")
        return token

    def sum(self):
        value = self.product()
        while sign := self.accept("[-+]"):
            value += self.product() if sign == "+" else -self.product()
        return value

    def product(self):
        value = self.atom()
        while operator := self.accept("[*/]"):
            value = value * self.atom() if operator == "*" else divide(value, self.atom())
        return value

    def atom(self):
        if self.accept("-"):
            return -self.atom()
        if name := self.accept(NAME):
            return self.value_of(name)
        if self.accept("SUM"):
            return self.rectangle()
        if self.accept("[(]"):
            value = self.sum()
            self.expect("[)]")
            return value
        return int(self.expect(r"\d+"))

    def rectangle(self):
        _, first, _, last, _ = map(self.expect, ["[(]", NAME, ":", NAME, "[)]"])
        columns = range(ord(first[0]), ord(last[0]) + 1)
        rows = range(int(first[1:]), int(last[1:]) + 1)
        return sum(self.value_of(f"{chr(column)}{row}") for column in columns for row in rows)


def divide(dividend, divisor):
    if divisor == 0:
        raise ValueError("division by zero")
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient
