"""The `utilities` tool set: UUIDs, hashes, base64, QR codes, times, colours and arithmetic."""

import ast
import asyncio
import base64
import colorsys
import hashlib
import math
import operator
import re
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from wispgate.core.tool import CallContext, ToolError
from wispgate.tools.built_in.base import Args, BuiltIn, BuiltInDeps, built_in, choice, integer, string

_TEXT = {"text": string(100_000, min_length=0)}
_ALGORITHMS = ("sha256", "sha384", "sha512", "sha3_256", "blake2b", "sha1", "md5")
_MAX_QR_BYTES = 2331  # the largest code, at error correction level M
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_COLORS = "#f80, #ff8800, #ff880080, rgb(255, 136, 0), hsl(32 100% 50% / 0.5) or hsv(32, 100%, 100%)"
_HEX_COLOR = re.compile(r"#?([0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})")
_COLOR_FUNCTION = re.compile(r"(rgb|hsl|hsv)a?\((.*)\)")
_MAX_DIGITS = 1000
_TOO_LARGE = 10**_MAX_DIGITS
_MAX_FACTORIAL = 449
_EXPRESSION_CHARS = re.compile(r"[a-zA-Z0-9_ .,()+*/%^-]+")

Color = tuple[float, float, float, float]
"""Red, green, blue and alpha, each from 0 to 1."""


def build_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    encodings = [hash_text, encode_base64, decode_base64, make_qr_code]
    return [generate_uuid, *encodings, get_time, convert_color, calculate]


@built_in("Make random UUIDs (version 4).", {}, {"count": integer(1, 100)})
async def generate_uuid(args: Args, context: CallContext) -> Args:
    return {"uuids": [str(uuid.uuid4()) for _ in range(int(args.get("count", 1)))]}


@built_in(
    "Give the hash of a text's UTF-8 bytes, in hex. The default algorithm is sha256.",
    _TEXT,
    {"algorithm": choice(*_ALGORITHMS)},
)
async def hash_text(args: Args, context: CallContext) -> Args:
    algorithm: str = args.get("algorithm", "sha256")
    digest = hashlib.new(algorithm, args["text"].encode(), usedforsecurity=False)
    return {"algorithm": algorithm, "hex": digest.hexdigest()}


@built_in("Encode a text as base64.", _TEXT, {"url_safe": {"type": "boolean"}})
async def encode_base64(args: Args, context: CallContext) -> Args:
    encode = base64.urlsafe_b64encode if args.get("url_safe") else base64.b64encode
    return {"base64": encode(args["text"].encode()).decode()}


@built_in(
    "Decode base64, plain or URL-safe. Gives `text`, or `hex` if the bytes are not UTF-8.",
    {"base64": string(600_000, min_length=0)},
)
async def decode_base64(args: Args, context: CallContext) -> Args:
    unpadded = "".join(args["base64"].split()).rstrip("=")
    try:
        data = base64.b64decode(unpadded + "=" * (-len(unpadded) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise ToolError("That is not base64.") from None
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"hex": data.hex()}


@built_in(
    "Make a QR code, and give it as a data URL. The default format is png.",
    {"text": string(_MAX_QR_BYTES)},
    {"format": choice("png", "svg"), "scale": integer(1, 16, "Pixels to a square. Default: 4.")},
)
async def make_qr_code(args: Args, context: CallContext) -> Args:
    return {"data_url": await asyncio.to_thread(_draw_qr_code, args)}


def _draw_qr_code(args: Args) -> str:
    import segno

    try:
        code = segno.make_qr(args["text"], error="M", encoding="utf-8")
    except segno.DataOverflowError:
        raise ToolError(f"A QR code holds at most {_MAX_QR_BYTES} bytes.") from None
    draw = code.svg_data_uri if args.get("format") == "svg" else code.png_data_uri
    return draw(scale=int(args.get("scale", 4)), light="white")


@built_in(
    "Give the current date and time in a time zone, or convert a time to that zone.",
    {},
    {
        "timezone": string(64, "An IANA name, such as Europe/Paris. Default: UTC."),
        "time": string(64, "An ISO 8601 time to convert. Default: now."),
        "from_timezone": string(64, "The zone of a `time` that has no offset."),
    },
)
async def get_time(args: Args, context: CallContext) -> Args:
    return await asyncio.to_thread(_describe_time, args)  # Zones are read from disk.


def _describe_time(args: Args) -> Args:
    zone = _find_zone(args.get("timezone", "UTC"))
    try:
        moment = (_parse_time(args) if "time" in args else datetime.now(UTC)).astimezone(zone)
    except (ValueError, OverflowError):
        raise ToolError("Write `time` as ISO 8601, such as 2030-01-31T14:00:00+01:00.") from None
    return {
        "time": moment.isoformat(timespec="seconds"),
        "weekday": _DAYS[moment.weekday()],
        "timezone": zone.key,
        "unix": int(moment.timestamp()),
    }


def _parse_time(args: Args) -> datetime:
    moment = datetime.fromisoformat(args["time"])
    if bool(moment.tzinfo) == ("from_timezone" in args):
        raise ToolError("Give either an offset in `time`, or `from_timezone`.")
    if moment.tzinfo:
        return moment
    moment = moment.replace(tzinfo=_find_zone(args["from_timezone"]))
    if moment.utcoffset() != moment.replace(fold=1).utcoffset():
        raise ToolError("The clocks change then, so that time is skipped or comes twice. Give its offset.")
    return moment


def _find_zone(name: str) -> ZoneInfo:
    zones = _zones_by_lower_name()
    if name.lower() in zones:
        return ZoneInfo(zones[name.lower()])
    similar = get_close_matches(name.lower(), zones, n=1)
    example = zones[similar[0]] if similar else "Europe/Paris"
    raise ToolError(f"There is no time zone {name}. Use an IANA name, such as {example}.")


@cache
def _zones_by_lower_name() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


@built_in("Give a colour as hex, RGB, HSL and HSV.", {"color": string(100, f"Such as {_COLORS}.")})
async def convert_color(args: Args, context: CallContext) -> Args:
    try:
        red, green, blue, alpha = _parse_color(args["color"].strip().lower())
    except (ValueError, OverflowError):
        raise ToolError(f"That is not a colour, or a part is out of range. Write it as {_COLORS}.") from None
    channels = [int(channel * 255 + 0.5) for channel in (red, green, blue, alpha)]
    hue, light, saturation = colorsys.rgb_to_hls(red, green, blue)
    _, hsv_saturation, value = colorsys.rgb_to_hsv(red, green, blue)
    degrees = f"{round(hue * 360, 1) % 360:g}"
    alpha_suffix = f", {round(alpha, 3):g}" if alpha < 1 else ""
    return {
        "hex": "#" + bytes(channels if alpha_suffix else channels[:3]).hex(),
        "rgb": f"rgb({', '.join(map(str, channels[:3]))}{alpha_suffix})",
        "hsl": f"hsl({degrees}, {_percent(saturation)}, {_percent(light)}{alpha_suffix})",
        "hsv": f"hsv({degrees}, {_percent(hsv_saturation)}, {_percent(value)}{alpha_suffix})",
    }


def _parse_color(text: str) -> Color:
    if match := _HEX_COLOR.fullmatch(text):
        digits = match[1] if len(match[1]) > 4 else "".join(digit * 2 for digit in match[1])
        red, green, blue, alpha = (byte / 255 for byte in bytes.fromhex(digits.ljust(8, "f")))
        return red, green, blue, alpha
    if not (match := _COLOR_FUNCTION.fullmatch(text)):
        raise ValueError
    parts = re.findall(r"[^\s,/]+", match[2])
    first, second, third, last = [*parts, "1"] if len(parts) == 3 else parts
    alpha = _parse_fraction(last, 1)
    if match[1] == "rgb":
        return _parse_fraction(first, 255), _parse_fraction(second, 255), _parse_fraction(third, 255), alpha
    hue = _parse_fraction(str(float(first.removesuffix("deg")) % 360), 360)
    if match[1] == "hsl":
        return *colorsys.hls_to_rgb(hue, _parse_fraction(third, 100), _parse_fraction(second, 100)), alpha
    return *colorsys.hsv_to_rgb(hue, _parse_fraction(second, 100), _parse_fraction(third, 100)), alpha


def _parse_fraction(part: str, full: int) -> float:
    fraction = float(part[:-1]) / 100 if part.endswith("%") else float(part) / full
    if not 0 <= fraction <= 1:
        raise ValueError
    return fraction


def _percent(fraction: float) -> str:
    return f"{round(fraction * 100, 1):g}%"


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


@built_in(f"Work out an arithmetic expression. It may hold {_GRAMMAR}.", {"expression": string(1000)})
async def calculate(args: Args, context: CallContext) -> Args:
    """Evaluate the parsed expression here, without `eval`, and bound each step in advance."""
    source = " ".join(args["expression"].split())
    try:
        if not _EXPRESSION_CHARS.fullmatch(source):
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
