from graphlib import CycleError, TopologicalSorter


def stages(needs):
    sorter = TopologicalSorter(needs)
    try:
        sorter.prepare()
    except CycleError:
        raise ValueError("circular needs") from None
    plan = []
    while ready := sorter.get_ready():
        plan.append(sorted(ready))
        sorter.done(*ready)
    return plan
