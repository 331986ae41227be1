"""Which fits a cluster can take."""

from tuckerbox.data import gaps
from tuckerbox.data.timeline import is_dated
from tuckerbox.planning.plan import Plan
from tuckerbox.spec import series_order

KINDS = ("cp", "bayesian_cp", "auto")
SAMPLE_BYTES = 500_000_000  # for the search, the start and the cells' statistics
GAP_BYTES = 60  # a cell, to find outages in a tensor that is mostly observed


def is_sharded(plan: Plan, least_cells: int) -> bool:
    return len(plan.observations.values) >= least_cells and not obstacle(plan)


def memory_bytes(plan: Plan) -> int:
    """`Plan.memory_bytes` for a fit on the cluster."""
    cells = plan.observations
    shapes = GAP_BYTES * len(cells.values) if gaps.are_shaped(cells) else 0
    return plan.memory_bytes - max(plan.cell_bytes - SAMPLE_BYTES, 0) + shapes


def obstacle(plan: Plan) -> str | None:
    """What keeps it in one process, and what would work."""
    cells, spec = plan.observations, plan.spec
    if spec.kind not in KINDS:
        return f"kind {spec.kind!r} runs on one machine; 'cp', 'bayesian_cp' and 'auto' run on the cluster"
    if series_order(spec):
        return "series run on one machine; without `time` and `order` the fit runs on the cluster"
    if spec.kind == "auto" and not cells.absence.ranks:
        may_be_series = spec.order is None and gaps.possible_orders(cells)
        if may_be_series or any(map(is_dated, cells.modes)):
            return "'auto' would try these cells as series, on one machine; 'bayesian_cp' runs on the cluster"
    if plan.lists_zeros:
        return (
            "absent zeros would be listed, on one machine; the cluster takes them as rows, without `absent`"
        )
    return None
