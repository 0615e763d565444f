"""The closed list of what a formula may compute from numbers."""

import ast
from collections.abc import Callable

import numpy as np
import pandas as pd
from jaxtyping import Float

from jaxcode.effects.formulas import Formula, Variable
from jaxcode.errors import listing

Numbers = Float[np.ndarray, "row ..."]
Constants = dict[str, Float[np.ndarray, " constant"]]
"""The means, sds and knots of the fitted trials, by the call that needs them."""

ELEMENTWISE: dict[str, Callable[[Numbers], Numbers]] = {
    "I": np.positive,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
}
ARITHMETIC: dict[type, Callable[[Numbers, Numbers], Numbers]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
AS_FACTOR = ("C", "factor")
FUNCTIONS = (*ELEMENTWISE, "center", "scale", "bs", *AS_FACTOR)
DEGREE, USUAL_DF, MOST_DF = 3, 4, 20


def factor_column(variable: Variable) -> str | None:
    """The column that `C(column)` declares to be a factor."""
    match variable.tree:
        case ast.Call(ast.Name(function), [ast.Name(column)], []) if function in AS_FACTOR:
            return column
    return None


def columns_in(variable: Variable, formula: Formula) -> list[str]:
    calls = [node.func for node in ast.walk(variable.tree) if isinstance(node, ast.Call)]
    if unknown := [name for name in map(ast.unparse, calls) if name not in FUNCTIONS]:
        formula.refuse(f"'{unknown[0]}' is none of the functions {listing(FUNCTIONS, 20)}")
    names = (node for node in ast.walk(variable.tree) if isinstance(node, ast.Name))
    return [name.id for name in names if name not in calls]


def compute(
    variable: Variable, frame: pd.DataFrame, constants: Constants, formula: Formula
) -> Float[np.ndarray, "row column"]:
    """The first call, on the fitted trials, fills `constants`. Later ones use the same."""

    def number(node: ast.expr) -> Numbers:
        match node:
            case ast.Name(column):
                return frame[column].to_numpy(float)
            case ast.Constant(int() | float() as value) if value < 1e300:
                return np.full(len(frame), float(value))
            case ast.UnaryOp(ast.USub(), operand):
                return -number(operand)
            case ast.BinOp(left, operator, right) if type(operator) in ARITHMETIC:
                return ARITHMETIC[type(operator)](number(left), number(right))
            case ast.Call(ast.Name(function), [argument], []) if function in ELEMENTWISE:
                return ELEMENTWISE[function](number(argument))
            case ast.Call(ast.Name("center" | "scale" as function), [argument], []):
                x = finite(argument)
                mean, sd = constants.setdefault(ast.unparse(node), np.r_[x.mean(), x.std(ddof=1)])
                return (x - mean) / (sd if function == "scale" else 1)
        formula.refuse(f"'{variable.name}' cannot be computed as it is written")

    def finite(node: ast.expr) -> Numbers:
        with np.errstate(all="ignore"):
            values = number(node)
        if (bad := ~(np.abs(values) < 1e30)).any():
            file, row = frame.index[np.argmax(bad)]
            formula.refuse(f"'{variable.name}' has no finite value in {file}, row {row}")
        return values

    match variable.tree:
        case ast.Call(ast.Name("bs"), [x], []):
            df = USUAL_DF
        case ast.Call(ast.Name("bs"), [x, ast.Constant(int() as df)], []) | ast.Call(
            ast.Name("bs"), [x], [ast.keyword("df", ast.Constant(int() as df))]
        ):
            if not DEGREE <= df <= MOST_DF:
                formula.refuse(f"'{variable.name}' needs a df from {DEGREE} to {MOST_DF}")
        case _:
            return finite(variable.tree)[:, None]
    values = finite(x)
    quantiles = np.quantile(np.unique(values), np.linspace(0, 1, df - DEGREE + 2))
    if np.ptp(knots := constants.setdefault(variable.name, quantiles)) == 0:
        formula.refuse(f"'{variable.name}' is the same on every trial")
    return _splines(values, knots)


def _splines(x: Numbers, knots: Numbers) -> Float[np.ndarray, "row column"]:
    """Cubic B-splines without the first, which an intercept replaces. They are flat outside."""
    from scipy.interpolate import BSpline

    within = x.clip(knots[0], knots[-1])
    return BSpline.design_matrix(within, np.pad(knots, DEGREE, "edge"), DEGREE).toarray()[:, 1:]
