"""A named model as plain data: its name, its settings and the edits made to it."""

import json
from typing import Any

import numpy as np
import numpyro.distributions as dist

from jaxcode.errors import InputError
from jaxcode.models.model import RECIPES, Model, build

FAMILIES = (
    *("Beta", "Cauchy", "Exponential", "Gamma", "HalfCauchy", "HalfNormal", "InverseGamma"),
    *("Laplace", "Logistic", "LogNormal", "LogUniform", "Normal", "StudentT", "Uniform", "Weibull"),
)


def to_recipe(model: Model) -> dict[str, Any] | None:
    """None for a model that only its author's code can rebuild."""
    recipe = {"name": model.name, "settings": dict(model.settings), "edits": model.edits}
    try:
        return json.loads(json.dumps(recipe, default=_plain)) if model.is_as_built else None
    except TypeError:
        return None


def _plain(value: Any) -> Any:
    if isinstance(value, dist.Distribution) and type(value).__name__ in FAMILIES:
        arguments = {name: getattr(value, name) for name in value.arg_constraints}
        return {"family": type(value).__name__, "arguments": arguments}
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    raise TypeError


def from_recipe(recipe: dict[str, Any]) -> Model:
    if recipe["name"] not in RECIPES:
        raise InputError(f"The model '{recipe['name']}' needs a newer jaxcode.")
    model = build(recipe["name"], **recipe["settings"])
    for label, changes in recipe["edits"]:
        if prior := changes.get("prior"):
            family = {name: getattr(dist, name) for name in FAMILIES}[prior["family"]]
            arguments = {name: np.asarray(x, float) for name, x in prior["arguments"].items()}
            changes = changes | {"prior": family(**arguments)}
        model = model.edited({label: changes}, dict)
    return model
