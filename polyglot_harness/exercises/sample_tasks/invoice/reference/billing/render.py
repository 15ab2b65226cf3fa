from billing.money import dollars
from billing.totals import total
from tabulate import tabulate


def render(lines, discount=0):
    rows = [(name, dollars(quantity * price)) for name, quantity, price in lines]
    return tabulate([*rows, ("Total", dollars(total(lines, discount)))], tablefmt="plain")
