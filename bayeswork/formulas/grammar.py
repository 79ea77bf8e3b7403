"""Bambi's parser, mended where it would give a formula another meaning than R does."""

import operator
import re
from typing import Any

from formulae import expr, parser, resolver, scanner
from formulae.terms.call import Call
from formulae.terms.call_resolver import CallResolver, LazyOperator

#: What R writes, and what the parser takes for it.
SPELLINGS = {"^": "**", "as.factor(": "factor("}


class _Scanner(scanner.Scanner):
    """Also reads 1e-3."""

    def number(self) -> None:
        """A number, with or without an exponent."""
        found = re.match(r"[0-9]+(?:\.[0-9]+)?[eE][+-]?[0-9]+", self.code[self.start :])
        if not found:
            super().number()
            return
        self.current = self.start + found.end()
        self.add_token("NUMBER", float(found[0]))


class _Parser(parser.Parser):
    """Takes -x**2 for -(x**2), and a**b**c for a**(b**c)."""

    def unary(self) -> Any:
        """A power, with any signs before it."""
        if self.match(["PLUS", "MINUS"]):
            return expr.Unary(self.previous(), self.unary())
        base = self.call()
        return expr.Binary(base, self.previous(), self.unary()) if self.match("STAR_STAR") else base


def respelt(text: str) -> str:
    """A formula in the parser's spellings. What stands between quotes is left alone."""
    pattern = "|".join([r"([`'\"]).*?\1", *map(re.escape, SPELLINGS)])
    return re.sub(pattern, lambda found: SPELLINGS.get(found[0], found[0]), text)


def tree_of(text: str) -> Any:
    """Parse a formula, all of it: left alone, the parser ignores whatever follows a slip."""
    reader = _Parser(_Scanner(respelt(text)).scan(add_intercept=False))
    tree = reader.parse()
    if not reader.at_end():
        raise ValueError(
            f"{reader.peek().lexeme!r} is out of place. Join terms with +, put a group term "
            "in brackets, and a name that has spaces between `backticks`"
        )
    if not isinstance(tree, expr.Binary) or tree.operator.kind != "TILDE":
        raise ValueError("it must have the form y ~ x")
    return tree


def component_of(node: Any) -> Any:
    """A column such as x or `dose (mg)`, or a call such as log(x)."""
    if isinstance(node, expr.Call):
        return NamedCall(_CallResolver(node).resolve())
    if not isinstance(node, expr.Variable | expr.QuotedName):
        raise ValueError("arithmetic and conditions belong inside I(), as in I(2 * x) or I(x > 0)")
    return resolver.Resolver(node).resolve().components[0]


class NamedCall(Call):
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
