"""Random formulas, each written twice: as the LaTeX label, and for the typesetter."""

from random import Random
from typing import NamedTuple


class Formula(NamedTuple):
    latex: str
    typst: str


def _named(names: str) -> list[Formula]:
    return [Formula(f"\\{name}", name) for name in names.split()]


def _same(symbols: str) -> list[Formula]:
    return [Formula(symbol, symbol) for symbol in symbols]


_VARIABLES = _same("abcfghkmnpqrstuvwxyzABEFKLMNRT") + _named("alpha beta gamma delta lambda mu sigma tau omega")
_INDICES = _same("ijkn0123")
_FUNCTIONS = _named("sin cos log exp tanh")
_OPERATORS = [*_same("++--"), Formula("\\times", "times"), Formula("\\pm", "plus.minus")]
_RELATIONS = [*_same("===<"), Formula("\\leq", "<="), Formula("\\geq", ">="), Formula("\\approx", "approx")]


def _fill(latex: str, typst: str, *parts: Formula) -> Formula:
    return Formula(latex % tuple(part.latex for part in parts), typst % tuple(part.typst for part in parts))


def equation(random: Random, *, depth: int) -> Formula:
    """`depth` is how far fractions, roots and sums may nest. With 0, it fits in a line of text."""
    return _fill("%s %s %s", "%s %s %s", _symbol(random), random.choice(_RELATIONS), _sum(random, depth))


def _symbol(random: Random) -> Formula:
    variable = random.choice(_VARIABLES)
    match random.randrange(4):
        case 0:
            return _fill("%s_{%s}", "%s_(%s)", variable, random.choice(_INDICES))
        case 1:
            return _fill("%s^{%s}", "%s^(%s)", variable, random.choice(_same("223n")))
    return variable


def _sum(random: Random, depth: int) -> Formula:
    total = _term(random, depth)
    for _ in range(random.randint(0, 2 if depth == 2 else 1)):
        total = _fill("%s %s %s", "%s %s %s", total, random.choice(_OPERATORS), _term(random, depth))
    return total


def _term(random: Random, depth: int) -> Formula:
    if not depth:
        factor = str(random.randint(2, 48))
        return _fill(f"{factor} %s", f"{factor} %s", _symbol(random)) if random.random() < 0.3 else _symbol(random)
    inner, flat = _sum(random, depth - 1), _sum(random, 0)
    limit = random.choice(_same("nNT"))
    return random.choice(
        [
            _fill(r"\frac{%s}{%s}", "frac(%s, %s)", inner, flat),
            _fill(r"\frac{%s}{%s}", "frac(%s, %s)", _symbol(random), flat),
            _fill(r"\sqrt{%s}", "sqrt(%s)", inner),
            _fill("%s(%s)", "%s (%s)", random.choice(_FUNCTIONS), flat),
            _fill(r"\sum_{i=1}^{%s} %s", "sum_(i=1)^(%s) %s", limit, _term(random, depth - 1)),
            _fill(r"\int_{0}^{%s} %s \, dx", "integral_0^(%s) %s thin d x", limit, _symbol(random)),
            _symbol(random),
        ]
    )
