"""The worker's only calls into the engine's fitting."""

from typing import Any

from tuckerbox.archive import save_model
from tuckerbox.dataset_archive import load_observations
from tuckerbox.fitting import fit, warm_up
from tuckerbox.progress import OnProgress
from tuckerbox.spec import parse_spec
from tuckerbox_store.outline import outline_of
from tuckerbox_worker.messages import Order

__all__ = ["carry_out", "warm_up"]


def carry_out(order: Order, on_progress: OnProgress) -> dict[str, Any]:
    observations = load_observations(order.dataset)
    model = fit(observations, parse_spec(order.spec or {}), on_progress=on_progress, threads=order.threads)
    save_model(model, order.output)
    return outline_of(model)
