"""Expands a parsed formula into its terms, by R's rules.

Bambi's parser has its own expansion, but that loses a -1 in brackets, takes (a + b)*(a + b) for
a + b, and tells a:b from b:a.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from formulae import expr
from formulae.terms import GroupSpecificTerm, Intercept, Model, Response, Term, Variable
from formulae.terms.call_resolver import LazyCall, LazyVariable

from bayeswork.formulas.grammar import NamedCall, component_of

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

#: The components that are multiplied together in one term.
type Product = frozenset[Any]


@dataclass(frozen=True)
class _Sum:
    """Some part of a formula, multiplied out."""

    products: tuple[Product, ...] = ()
    #: None unless a 1 or a 0 was written.
    has_intercept: bool | None = None
    #: The group terms of each pair of brackets.
    bars: tuple[list[GroupSpecificTerm], ...] = ()

    def __add__(self, other: _Sum) -> _Sum:
        has_intercept = self.has_intercept if other.has_intercept is None else other.has_intercept
        products = tuple(dict.fromkeys(self.products + other.products))
        return _Sum(products, has_intercept, self.bars + other.bars)

    def __sub__(self, other: _Sum) -> _Sum:
        if any(map(_has_offset, other.products)):
            raise ValueError("an offset cannot be subtracted. Write + offset(-x)")
        removed = [term for bar in other.bars for term in bar]
        return _Sum(
            tuple(each for each in self.products if each not in other.products),
            self.has_intercept if other.has_intercept is None else not other.has_intercept,
            tuple([term for term in bar if term not in removed] for bar in self.bars),
        )

    def __matmul__(self, other: _Sum) -> _Sum:
        if self.bars or other.bars or not (self.products and other.products):
            raise ValueError("an intercept or a group term cannot be part of an interaction")
        products = dict.fromkeys(a | b for a in self.products for b in other.products)
        return replace(self + other, products=tuple(products))


def expanded(tree: Any) -> tuple[Model, list[list[str]]]:
    """The terms of a whole formula, and the names of the group terms in each pair of brackets."""
    right = _sum(tree.right)
    description = Model(*_terms(right, tree.right), response=Response(Term(_response(tree.left))))
    for bar in right.bars:
        for term in bar:
            description.add_term(term)
    return description, [[term.name for term in bar] for bar in right.bars]


def _response(node: Any) -> Any:
    return _response(node.expression) if isinstance(node, expr.Grouping) else component_of(node)


def _sum(node: Any) -> _Sum:
    if isinstance(node, expr.Grouping):
        return _sum(node.expression)
    if isinstance(node, expr.Literal) and node.value in (0, 1):
        return _Sum(has_intercept=bool(node.value))
    if isinstance(node, expr.Unary):
        return _Sum() - _sum(node.right) if node.operator.kind == "MINUS" else _sum(node.right)
    if not isinstance(node, expr.Binary):
        return _Sum((frozenset([component_of(node)]),))

    left, kind = _sum(node.left), node.operator.kind
    if kind == "STAR_STAR":
        return _power(left, node)
    right = _sum(node.right)
    match kind:
        case "PLUS":
            return left + right
        case "MINUS":
            return left - right
        case "COLON":
            return left @ right
        case "STAR":
            return left + right + left @ right
        case "SLASH":
            return left + _multiplied_together(left) @ right
        case "PIPE":
            return _bar(left, right, node)
    raise ValueError(f"{node.operator.lexeme} does not join terms. Put a condition in I()")


def _multiplied_together(total: _Sum) -> _Sum:
    """(a + b)/x nests x within a:b."""
    product = frozenset().union(*total.products)
    return replace(total, products=(product,) if product else ())


def _power(base: _Sum, node: Any) -> _Sum:
    if len(base.products) < 2:
        raise ValueError("a power of one term is that term. Write I(x**2)")
    if not isinstance(order := getattr(node.right, "value", None), int) or order < 1:
        raise ValueError("a sum of terms can be raised only to a whole number")
    result = base
    for _ in range(min(order, len(base.products)) - 1):
        result = base @ result
    return result


def _bar(effects: _Sum, groups: _Sum, node: Any) -> _Sum:
    if any(map(_has_offset, effects.products + groups.products)):
        raise ValueError("an offset has no coefficient, so it cannot be part of a group term")
    factors = _terms(replace(groups, has_intercept=False), node.right)
    terms = [GroupSpecificTerm(e, f) for e in _terms(effects, node.left) for f in factors]
    if not terms or effects.bars or groups.bars:
        raise ValueError("a group term is written as (1|g) or (x|g)")
    return _Sum(bars=(terms,))


def _terms(total: _Sum, node: Any) -> list[Any]:
    """Main effects first, with components in the order in which `node` first names them."""
    if any(len(each) > 1 and _has_offset(each) for each in total.products):
        raise ValueError(
            "an offset has no coefficient, so it cannot be part of an interaction. Add it alone, "
            "as + offset(x)"
        )
    order = list(components_in(node))
    terms = [Term(*sorted(each, key=order.index)) for each in sorted(total.products, key=len)]
    return terms if total.has_intercept is False else [Intercept(), *terms]


def components_in(node: Any) -> Iterator[Any]:
    """The columns and calls that part of a formula names, in order, outside its group terms."""
    if isinstance(node, expr.Variable | expr.QuotedName | expr.Call):
        yield component_of(node)
    elif getattr(getattr(node, "operator", None), "kind", None) != "PIPE":
        for part in ("expression", "left", "right"):
            yield from components_in(getattr(node, part)) if hasattr(node, part) else ()


def _has_offset(product: Product) -> bool:
    return any(isinstance(each, NamedCall) and each.call.callee == "offset" for each in product)


def with_logical_factors(description: Model, logical: set[str]) -> None:
    """Make a factor of a true/false component where its 0/1 column would be another model.

    That is wherever a term lacks its margin: b:x without x has a slope for each value of b.
    """
    terms = [getattr(term, "components", []) for term in description.common_terms]
    present = {frozenset(components) for components in terms}
    bare = {
        each.name
        for components in terms
        for each in components
        if _is_logical(each, logical) and frozenset(components) - {each} not in present
    }
    for position, components in enumerate(terms):
        if any(each.name in bare for each in components):
            description.common_terms[position] = Term(
                *(_as_factor(each) if each.name in bare else each for each in components)
            )


def _is_logical(component: Any, logical: set[str]) -> bool:
    if isinstance(component, Variable):
        return component.name in logical
    call = component.call
    return call.callee == "I" and any(getattr(a, "symbol", "") in COMPARISONS for a in call.args)


def _as_factor(component: Any) -> Any:
    inner = LazyVariable(component.name) if isinstance(component, Variable) else component.call
    return NamedCall(LazyCall("C", [inner], {}))
