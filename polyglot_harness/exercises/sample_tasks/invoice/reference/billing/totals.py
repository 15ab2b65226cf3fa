def total(lines, discount=0):
    cents = sum(quantity * price for _, quantity, price in lines)
    return cents - cents * discount // 100
