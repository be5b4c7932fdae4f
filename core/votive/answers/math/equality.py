"""Decide if two expressions are equal. Only the worker process imports this module.

math-verify is built for grading and accepts near misses: it rounds to six places, and treats 10% as
10 and the equations of different lines as equal. In a vote, each of those inflates the confidence.
So this module compares sets, tuples and relations item by item, requires each pair of terms to pass
an exact numeric test, and only then asks math-verify to confirm.
"""

from __future__ import annotations

import random
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import sympy
from latex2sympy2_extended import NormalizationConfig, is_expr_of_only_symbols, latex2sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig
from math_verify import verify
from sympy.core.evalf import PrecisionExhausted
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational

Parsed = Any

_NORMALIZATION = NormalizationConfig(malformed_operators=True, nits=True, boxed="none")
_CONVERSION = ConversionConfig(lowercase_symbols=False)
_MAX_DIGITS = 100_000
_ROUNDED = re.compile(r"-?(?=0*\.?0*[1-9](?:\.?\d){5})\d*\.(\d{6,})")
_UNORDERED = (sympy.FiniteSet, sympy.Union, sympy.And)


def compare(latex: str, others: Sequence[str]) -> tuple[list[int], bool]:
    """Return the indexes of `others` that equal `latex`, and if any was too large to evaluate."""
    equal = [at for at, other in enumerate(others) if _equal_texts(latex, other)]
    return equal, any(_parse(text)[1] for text in (latex, *others))


def _equal_texts(first: str, second: str) -> bool:
    (a, a_large), (b, b_large) = _parse(first), _parse(second)
    try:
        if a is None or b is None:
            return False
        if a_large or b_large:
            return bool(a == b)
        return _equal(a, b) or _rounds_to(first, a, second, b) or _rounds_to(second, b, first, a)
    except Exception:  # sympy raises all kinds on what it cannot handle, MemoryError too
        return False


@lru_cache(maxsize=1024)
def _parse(latex: str) -> tuple[Parsed | None, bool]:
    """Return the unevaluated expression, and whether it is too large to evaluate."""
    try:
        parsed = latex2sympy(
            latex, is_real=True, normalization_config=_NORMALIZATION, conversion_config=_CONVERSION
        )
        if isinstance(parsed, sympy.MatrixBase):
            parsed = sympy.ImmutableMatrix(parsed)
        return parsed, any(map(_is_too_large, sympy.postorder_traversal(parsed)))
    except Exception:
        return None, False


def _is_too_large(node: Parsed) -> bool:
    """Check if `node` is too large to evaluate. Call it on inner nodes first, to be safe."""
    if isinstance(node, sympy.Pow) and node.is_number:
        base, exponent = (abs(part.evalf(5)) for part in node.args)
        return bool(base.is_finite and base and abs(sympy.log(base)) * exponent > _MAX_DIGITS * 2.3)
    if isinstance(node, sympy.factorial | sympy.binomial | sympy.gamma | sympy.exp):
        return bool(node.is_number and abs(node.args[0].evalf(5)) > _MAX_DIGITS / 5)
    return False


def _equal(a: Parsed, b: Parsed) -> bool:
    a, b = _reduced(a), _reduced(b)
    if isinstance(a, Relational) and isinstance(b, Relational):
        return _equal_relations(a, b)
    if _assigns(a) or _assigns(b):
        return _equal(a.rhs, b) if _assigns(a) else _equal(a, b.rhs)
    for kind in _UNORDERED:
        if isinstance(a, kind) and isinstance(b, kind):
            return _same_items(_items(a), _items(b))
    if isinstance(a, sympy.Interval) and isinstance(b, sympy.Interval):
        return bool(a.args[2:] == b.args[2:]) and _in_order(a.args[:2], b.args[:2])
    if isinstance(a, sympy.MatrixBase) and isinstance(b, sympy.MatrixBase):
        return bool(a.shape == b.shape) and _in_order(list(a), list(b))
    if (left := _tuple_items(a)) and (right := _tuple_items(b)):
        return _in_order(left, right)
    if _is_term(a) and _is_term(b):
        return _equal_terms(_exact(a), _exact(b))
    return bool(a == b)


def _reduced(a: Parsed) -> Parsed:
    """Drop intermediate steps: `x = 4/2 = 2` becomes `x = 2`; `2 + 3 = 5` and {5} become 5."""
    if isinstance(a, sympy.And) and all(isinstance(part, sympy.Eq) for part in a.args):
        chain = a._unsorted_args
        if not chain[-1].rhs.free_symbols and not chain[-1].lhs.free_symbols:
            a = sympy.Eq(chain[0].lhs, chain[-1].rhs, evaluate=False)
    if isinstance(a, sympy.Eq) and not a.lhs.free_symbols:
        a = sympy.Eq(a.rhs, a.lhs, evaluate=False) if a.rhs.free_symbols else a.rhs
    if isinstance(a, sympy.FiniteSet) and len(_items(a)) == 1:
        return _reduced(a.args[0])
    return a


def _assigns(a: Parsed) -> bool:
    """Check if an equation only names its value, as `x = 3` and `f(x) = 2x` do."""
    if not isinstance(a, sympy.Eq):
        return False
    named = is_expr_of_only_symbols(a.lhs) and not a.lhs.free_symbols & a.rhs.free_symbols
    return isinstance(a.lhs, AppliedUndef) or bool(named)


def _equal_relations(a: Parsed, b: Parsed) -> bool:
    a, b = (r.reversed if r.rel_op in (">", ">=") else r for r in (a, b))
    if a.rel_op != b.rel_op:
        return False
    if _equal(a.lhs, b.lhs) and _equal(a.rhs, b.rhs):
        return True
    if not all(map(_is_term, (*a.args, *b.args))):
        return False
    # Otherwise one must be a multiple of the other, and a positive one for an inequality.
    first, second = _exact(a.lhs) - _exact(a.rhs), _exact(b.lhs) - _exact(b.rhs)
    factor = _at_a_point(first / second, 0)
    if not (first.free_symbols and factor.is_number and factor.is_finite and factor != 0):
        return False
    return bool(a.rel_op in ("==", "!=") or factor > 0) and _equal_terms(first, factor * second)


def _equal_terms(a: Parsed, b: Parsed) -> bool:
    if a.has(sympy.nan, sympy.zoo) or b.has(sympy.nan, sympy.zoo):
        return False
    if a == b:
        return True
    difference = a - b
    for seed in range(3 if difference.free_symbols else 1):
        try:
            value = _at_a_point(difference, seed).evalf(20, strict=True)
        except PrecisionExhausted:  # the difference is zero at this precision
            continue
        if value.is_number and value.is_finite and value != 0:
            return False
    # Adding the same term to both makes math-verify compare values, never a symbol's name.
    return bool(verify(a + sympy.pi, b + sympy.pi, timeout_seconds=None))


def _at_a_point(term: Parsed, seed: int) -> Parsed:
    """Substitute an arbitrary but repeatable fraction for each variable of `term`."""
    draws = {symbol: random.Random(f"{symbol}{seed}") for symbol in term.free_symbols}
    return term.subs({s: sympy.Rational(draw.randint(30, 290), 97) for s, draw in draws.items()})


def _exact(term: Parsed) -> Parsed:
    """Evaluate `term`, with decimals as exact fractions and i as the imaginary unit."""
    exact = {number: sympy.Rational(str(number)) for number in term.atoms(sympy.Float)}
    exact |= {symbol: sympy.I for symbol in term.free_symbols if str(symbol) == "i"}
    return term.xreplace(exact).doit()


def _rounds_to(text: str, decimal: Parsed, other_text: str, other: Parsed) -> bool:
    """Check if a decimal of six digits or more is `other` rounded, as 0.333333 is 1/3."""
    rounded = _ROUNDED.fullmatch(text)
    if not rounded or "." in other_text or not (_is_term(other) and other.is_number):
        return False
    error = abs((_exact(decimal) - _exact(other)).evalf(20))
    return bool(error < sympy.Rational(1, 2 * 10 ** len(rounded[1])))


def _is_term(a: Parsed) -> bool:
    return isinstance(a, sympy.Expr) and not a.is_Matrix


def _tuple_items(a: Parsed) -> Sequence[Parsed]:
    """Return a tuple's items. The parser reads (1, 2) as an interval, but not (2, 1) or (a, b)."""
    if isinstance(a, sympy.Interval) and a.left_open and a.right_open:
        return tuple(a.args[:2])
    return a.args if isinstance(a, sympy.Tuple) else ()


def _in_order(first: Sequence[Parsed], second: Sequence[Parsed]) -> bool:
    return len(first) == len(second) and all(map(_equal, first, second))


def _items(a: Parsed) -> Sequence[Parsed]:
    """Return the items as written, with repeats: the factors 2, 2, 3 differ from 2, 3, 3."""
    return tuple(getattr(a, "_unsorted_args", a.args))


def _same_items(first: Sequence[Parsed], second: Sequence[Parsed]) -> bool:
    left = list(second)
    for item in first:
        at = next((at for at, other in enumerate(left) if _equal(item, other)), None)
        if at is None:
            return False
        del left[at]
    return not left
