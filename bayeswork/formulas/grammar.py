"""Bambi's parser, mended where it would give a formula another meaning than R does."""

import operator
import re
from typing import Any

from formulae import expr, parser, resolver, scanner
from formulae.terms import Model, NegatedIntercept, Term
from formulae.terms.call import Call
from formulae.terms.call_resolver import CallResolver, LazyCall, LazyOperator, LazyVariable

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


class Scanner(scanner.Scanner):
    """Also reads 1e-3."""

    def number(self) -> None:
        """A number, with or without an exponent."""
        found = re.match(r"[0-9]+(?:\.[0-9]+)?[eE][+-]?[0-9]+", self.code[self.start :])
        if not found:
            super().number()
            return
        self.current = self.start + found.end()
        self.add_token("NUMBER", float(found[0]))


class Parser(parser.Parser):
    """Takes -x**2 for -(x**2), and a**b**c for a**(b**c)."""

    def unary(self) -> Any:
        """A power, with any signs before it."""
        if self.match(["PLUS", "MINUS"]):
            return expr.Unary(self.previous(), self.unary())
        base = self.call()
        return expr.Binary(base, self.previous(), self.unary()) if self.match("STAR_STAR") else base


class Resolver(resolver.Resolver):
    """Knows that a:b is b:a, and that (x - 1|g) has no intercept."""

    def __init__(self, tree: Any) -> None:
        super().__init__(tree)
        self._ranks: dict[str, int] = {}

    def visitCallExpr(self, node: Any) -> Term:
        """A term such as log(x)."""
        return Term(_Call(_CallResolver(node).resolve()))

    def visitBinaryExpr(self, node: Any) -> Any:
        """Terms whose components are in the order in which the formula first names them."""
        if is_operator(node, "PIPE"):
            return self._effects(node.left) | Resolver(node.right).resolve()
        result = super().visitBinaryExpr(node)
        if not isinstance(result, Model):
            return self._in_order(result)
        result.common_terms = list(map(self._in_order, result.common_terms))
        terms = result.common_terms
        result.common_terms = [each for i, each in enumerate(terms) if each not in terms[:i]]
        return result

    def _in_order(self, term: Any) -> Any:
        if not isinstance(term, Term):
            return term
        for component in term.components:
            self._ranks.setdefault(component.name, len(self._ranks))
        return Term(*sorted(term.components, key=lambda component: self._ranks[component.name]))

    def _effects(self, node: Any) -> Any:
        """What stands before a bar. The parser sees only a 0 or -1 that comes first."""
        kept, has_intercept = [], True
        while is_operator(node, "PLUS") or is_operator(node, "MINUS"):
            if isinstance(node.right, expr.Literal):
                has_intercept &= (node.right.value == 1) == is_operator(node, "PLUS")
            else:
                kept.append(node)
            node = node.left
        for step in reversed(kept):
            node = expr.Binary(node, step.operator, step.right)
        effects = node.accept(self)
        if has_intercept:
            return effects
        terms = getattr(effects, "common_terms", [effects])
        return Model(NegatedIntercept(), *(term for term in terms if isinstance(term, Term)))


class _Call(Call):
    """Compared by name, since the parser's own comparison fails on nested calls and numbers."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)


class _CallResolver(CallResolver):
    def visitBinaryExpr(self, node: Any) -> Any:
        plain = super().visitBinaryExpr(node)
        return _Operator(plain.op, *plain.args)

    def visitGroupingExpr(self, node: Any) -> Any:
        inner = super().visitGroupingExpr(node)
        return _Bracketed(inner.op, *inner.args) if isinstance(inner, LazyOperator) else inner


class _Operator(LazyOperator):
    """Counts true as 1. NumPy takes the sum of two conditions for their "or"."""

    def eval(self, data_mask: Any, env: Any) -> Any:
        values = [each.eval(data_mask, env) for each in self.args]
        if self.op in (operator.add, operator.sub, operator.neg):
            values = [v * 1 if str(getattr(v, "dtype", "")) == "bool" else v for v in values]
        return self.op(*values)


class _Bracketed(_Operator):
    """Keeps the brackets in a term's name, which would otherwise read I(x - 5 ** 2)."""

    def __str__(self) -> str:
        return f"({super().__str__()})"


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
    if not isinstance(component, Call):
        return component.name in logical
    call = component.call
    return call.callee == "I" and any(getattr(a, "symbol", "") in COMPARISONS for a in call.args)


def _as_factor(component: Any) -> Any:
    inner = component.call if isinstance(component, Call) else LazyVariable(component.name)
    return _Call(LazyCall("C", [inner], {}))


def is_operator(node: Any, kind: str) -> bool:
    """Whether a node of the tree joins two others with this operator."""
    return isinstance(node, expr.Binary) and node.operator.kind == kind
