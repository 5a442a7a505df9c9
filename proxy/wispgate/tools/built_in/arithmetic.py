"""The `calculate` tool. It evaluates the parsed expression itself, and bounds each step in advance."""

import ast
import math
import operator
import re
from collections.abc import Callable
from typing import Any

from wispgate.core.tool import CallContext, ToolError
from wispgate.tools.built_in.base import Args, BuiltIn, BuiltInDeps, built_in, string

_MAX_DIGITS = 1000
_TOO_LARGE = 10**_MAX_DIGITS
_MAX_FACTORIAL = 449
_CHARACTERS = re.compile(r"[a-zA-Z0-9_ .,()+*/%^-]+")


def _power(base: float, exponent: float) -> Any:
    if abs(base) > 1 and exponent * math.log10(abs(base)) > _MAX_DIGITS:
        raise OverflowError
    return base**exponent


def _factorial(number: int) -> int:
    if number > _MAX_FACTORIAL:
        raise OverflowError
    return math.factorial(number)


def _round(number: float, digits: int | None = None) -> float:
    if abs(digits or 0) > _MAX_DIGITS:  # `round` would work out 10 ** digits
        raise OverflowError
    return round(number, digits)


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}
_FROM_MATH = "sqrt exp log log2 log10 sin cos tan asin acos atan atan2 degrees radians floor ceil gcd"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "round": _round,
    "factorial": _factorial,
    **{name: getattr(math, name) for name in _FROM_MATH.split()},
}
_CONSTANTS = {"pi": math.pi, "e": math.e}
_GRAMMAR = f"numbers, brackets, + - * / // % ** (or ^), pi, e and these functions: {', '.join(_FUNCTIONS)}"


def build_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    return [calculate]


@built_in(f"Work out an arithmetic expression. It may hold {_GRAMMAR}.", {"expression": string(1000)})
async def calculate(args: Args, context: CallContext) -> Args:
    source = " ".join(args["expression"].split())
    try:
        if not _CHARACTERS.fullmatch(source):
            raise SyntaxError
        value = _evaluate(ast.parse(source.replace("^", "**"), mode="eval").body)
    except SyntaxError:
        raise ToolError(f"That is not an expression. Use only {_GRAMMAR}.") from None
    except (RecursionError, MemoryError):
        raise ToolError("The expression is nested too deeply.") from None
    except ZeroDivisionError:
        raise ToolError("The expression divides by zero.") from None
    except OverflowError:
        raise ToolError(f"A number is too large: past {_MAX_DIGITS} digits, or 1e308 if not whole.") from None
    except (ValueError, TypeError) as error:
        raise ToolError(f"The expression has no value: {error}.") from None
    # 15 digits are what a float holds for certain, so 0.1 + 0.2 gives 0.3.
    return {"result": value if isinstance(value, int) else float(f"{value:.15g}")}


def _evaluate(node: ast.expr) -> float:
    match node:
        case ast.Constant(number) if type(number) in (int, float):
            value: Any = number
        case ast.Name(name) if name in _CONSTANTS:
            value = _CONSTANTS[name]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_evaluate(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            value = _OPERATORS[type(sign)](_evaluate(left), _evaluate(right))
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            value = _FUNCTIONS[name](*map(_evaluate, arguments))
        case _:
            raise SyntaxError
    if isinstance(value, complex):
        raise ValueError("it is not a real number")
    if not abs(value) < _TOO_LARGE:
        raise OverflowError
    return value  # type: ignore[no-any-return]
