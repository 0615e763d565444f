"""The text of a formula, in lme4's notation, as terms. It is parsed, and never run."""

import ast
import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from jaxcode.errors import InputError

MOST_CHARACTERS, MOST_COLUMNS = 500, 200
NAME = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d][\w.]*)")
# Python's parser does the work. An interaction is marked as `a **+ b`, which binds as tightly as
# the colon should and cannot be mistaken for a power.
OPERATORS = {"^": "**", ":": "**+", "||": "&"}


@dataclasses.dataclass(frozen=True)
class Variable:
    """A column, or a function of columns."""

    name: str
    tree: ast.expr = dataclasses.field(compare=False)


Term = tuple[Variable, ...]
"""The product of some variables. That of none is the intercept."""


class Formula(NamedTuple):
    """Each of the `bars` is a set of correlated terms, and the name that stood after its bar."""

    text: str
    target: str
    terms: list[Term]
    bars: list[tuple[list[Term], str]]

    @property
    def variables(self) -> list[Variable]:
        terms = [*self.terms, *(term for terms, _ in self.bars for term in terms)]
        return list(dict.fromkeys(variable for term in terms for variable in term))

    def refuse(self, reason: str) -> NoReturn:
        raise InputError(f"In the formula '{self.text}', {reason}.")


def term_name(term: Term) -> str:
    return ":".join(variable.name for variable in term) or "Intercept"


def parse(text: str) -> Formula:
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"A formula has at most {MOST_CHARACTERS} characters, not {len(text):,}.")
    target, tilde, right = (" ".join(part.split()) for part in text.partition("~"))
    if not (target and tilde and right):
        raise InputError(f"A formula reads 'NAME ~ TERMS', as in 'noise ~ contrast', not '{text}'.")
    formula = Formula(f"{target} ~ {right}", target, [], [])
    tree = _syntax(right, formula)
    if _is_bar(tree) and tree.col_offset == 0:
        formula.refuse("a term with a bar needs brackets, as in (1 + x | subject)")
    summands, bars = [], []
    for added, node in _summands(tree):
        if not (added and isinstance(node, ast.BinOp) and _is_bar(node)):
            summands.append((added, node))
            continue
        terms, group = _sum([()], list(_summands(node.left)), formula), ast.unparse(node.right)
        correlated = isinstance(node.op, ast.BitOr)
        bars += [(terms, group)] if correlated else [([term], group) for term in terms]
    formula = formula._replace(terms=_sum([()], summands, formula), bars=bars)
    if not (formula.terms and all(terms for terms, _ in bars)):
        formula.refuse("no term is left. To hold a parameter at a value, fix it")
    return formula


def _syntax(text: str, formula: Formula) -> ast.expr:
    """Columns' names may be anything, so plain ones stand in for them while the text is parsed."""
    names: dict[str, str] = {}

    def stand_in(match: re.Match) -> str:
        names[key := f"v{len(names)}"] = match[1] or match[2]
        return key

    code = NAME.sub(stand_in, text)
    if stray := re.search(r"[^\w\s.,=()+\-*/^:|]", code):
        formula.refuse(f"'{stray[0]}' has no meaning. Put a column's unusual name in `backticks`")
    try:
        tree = ast.parse(re.sub(r"\^|:|\|\|", lambda m: OPERATORS[m[0]], code), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        formula.refuse("a bracket or an operator is missing or out of place")
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.keyword):
            node.arg = names.get(node.arg or "")
    return tree


def _is_bar(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr | ast.BitAnd)


def _summands(node: ast.expr) -> Iterator[tuple[bool, ast.expr]]:
    """Each part of a sum, and whether it is added or taken away."""
    match node:
        case ast.BinOp(left, ast.Add(), right):
            yield from (*_summands(left), *_summands(right))
        case ast.BinOp(left, ast.Sub(), right):
            yield from (*_summands(left), (False, right))
        case ast.UnaryOp(ast.USub(), operand):
            yield False, operand
        case _:
            yield True, node


def _sum(terms: list[Term], summands: list[tuple[bool, ast.expr]], formula: Formula) -> list[Term]:
    kept = {frozenset(term): term for term in terms}
    for added, node in summands:
        zero = isinstance(node, ast.Constant) and node.value == 0
        for term in [()] if zero else _expand(node, formula):
            if added != zero:
                kept.setdefault(frozenset(term), term)
            else:
                kept.pop(frozenset(term), None)
    return sorted(kept.values(), key=len)


def _expand(node: ast.expr, formula: Formula) -> list[Term]:
    match node:
        case ast.Name() | ast.Call():
            return [(Variable(ast.unparse(node), node),)]
        case ast.Constant(1):
            return [()]
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            return _sum([], list(_summands(node)), formula)
        case ast.BinOp(left, ast.Pow(), ast.UnaryOp(ast.UAdd(), right)):
            return _cross(_expand(left, formula), _expand(right, formula), formula)
        case ast.BinOp(left, ast.Mult(), right):
            first, second = _expand(left, formula), _expand(right, formula)
            return [*first, *second, *_cross(first, second, formula)]
    formula.refuse(
        f"'{ast.unparse(node)}' is no term. Join terms with +, : or *, and put arithmetic "
        "inside I(), as in I(x^2)"
    )


def _cross(first: list[Term], second: list[Term], formula: Formula) -> list[Term]:
    if len(first) * len(second) > MOST_COLUMNS:
        formula.refuse(f"the terms make more than the limit of {MOST_COLUMNS} columns")
    return [tuple(dict.fromkeys(a + b)) for a in first for b in second]
