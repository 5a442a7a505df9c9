"""Reads `.env`, and substitutes environment variables into parsed values."""

import io
import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from wispgate.config.yaml.node import Node, Unresolved

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_VARIABLE = re.compile(rf"\$\{{(?P<name>{_NAME})(?::-(?P<default>(?:(?!\$\{{)[^}}])*))?\}}")
_DOLLAR_BRACE = re.compile(rf"(?P<escape>\$\$\{{)|{_VARIABLE.pattern}|\$\{{")
_LITELLM_VARIABLE = re.compile(r"os\.environ/(?P<name>\S+)")


def read_dotenv(path: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the file's variables, except those that `environ` already has."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, IsADirectoryError):  # `.env` is also a common name for a virtualenv
        return {}
    except OSError as error:
        raise Node(None, path).error(f"can't read the file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Node(None, path).error("the file is not UTF-8; save it as UTF-8") from None

    # dotenv_values() would skip a broken line, and look in os.environ whatever `environ` is.
    found: dict[str, str] = {}
    known = ChainMap(dict(environ), found)
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or not (binding.key or "").isprintable() or "\0" in (binding.value or ""):
            source, line = binding.original
            line += source.removesuffix(source.lstrip()).count("\n")
            raise Node(None, path, line).error("expected NAME=value, with any quote closed, in UTF-8")
        if binding.key and binding.value is not None and binding.key not in environ:
            found[binding.key] = "".join(part.resolve(known) for part in parse_variables(binding.value))
    return found


def expand_variables(node: Node, variables: Mapping[str, str]) -> Node:
    """Substitute variables after parsing, so that none can change the file's structure."""
    match node.value:
        case dict(entries):
            expanded = {name: expand_variables(entry, variables) for name, entry in entries.items()}
            return node.with_value(expanded)
        case list(items):
            return node.with_value([expand_variables(item, variables) for item in items])
        case str(text):
            return _expand_text(node, text, variables)
    return node


def first_set(variables: Mapping[str, str], *names: str) -> str:
    """Return the value of the first of these variables that isn't blank, or an empty string."""
    return next((value for name in names if (value := variables.get(name, "").strip())), "")


def _expand_text(node: Node, text: str, variables: Mapping[str, str]) -> Node:
    def look_up(name: str, default: str | None = None) -> str:
        if default is None and name not in variables:
            raise ValueError(f"the variable {name} is not set; export it, or put it in .env beside this file")
        return variables.get(name, "").strip() or default or ""

    def substitute(match: re.Match[str]) -> str:
        if match["escape"]:
            return "${"
        if not match["name"]:
            raise ValueError("write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${")
        return look_up(match["name"], match["default"])

    litellm_style = _LITELLM_VARIABLE.fullmatch(text.strip())
    if reference := litellm_style or _VARIABLE.fullmatch(text.strip()):
        node = replace(node, variable=reference["name"])
    try:
        value = look_up(node.variable) if litellm_style else _DOLLAR_BRACE.sub(substitute, text)
        return node.with_value(value)
    except ValueError as error:
        return node.with_value(Unresolved(str(error), text))
