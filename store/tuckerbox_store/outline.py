"""The few facts about a model that its row repeats, so that a list opens no file."""

from typing import Any

from tuckerbox.model import Model


def outline_of(model: Model) -> dict[str, Any]:
    return {
        "spec": model.report.spec.model_dump(mode="json"),
        "modes": [{"name": mode.name, "size": len(mode)} for mode in model.modes],
        "observed": model.report.observed,
    }
