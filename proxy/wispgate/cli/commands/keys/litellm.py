"""Reads LiteLLM's keys, as exported from its database or its /key/list."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

Row = dict[str, Any]

# They describe a key, or tune it, and restrict nothing.
_DESCRIPTIVE_COLUMNS = frozenset({
    "key_id", "token_id", "total_spend", "model_spend", "soft_budget", "soft_budget_cooldown", "tags",
    "budget_reset_at", "created_at", "created_by", "created_by_user", "updated_at", "updated_by", "user",
    "settings_updated_at", "last_active", "last_refreshed_at", "rotation_count", "last_rotation_at",
    "key_rotation_at", "rotation_interval", "user_email", "user_role", "team_alias", "config",
    "router_settings", "allowed_cache_controls", "budget_fallbacks",
})  # fmt: skip
_EMPTY_VALUES = ("", "null", "none", "{}", "[]", "f", "false")
# Our own rules are as strict: no key reaches an operator's route.
_DEFAULT_RESTRICTIONS = {
    "key_type": ("default", "llm_api"),
    "allowed_routes": (["llm_api_routes"], "{llm_api_routes}"),
}


def read_rows(file: Path) -> list[Row]:
    """Read a CSV or JSON export, or raise `ValueError` with what is wrong with it."""
    text = file.read_text("utf-8-sig").strip()
    if text.startswith(("{", "[")):
        try:
            document = json.loads(text)
        except RecursionError:
            raise ValueError("its values are nested too deeply") from None
        if isinstance(document, dict) and document.get("total_pages") not in (None, 0, 1, "1"):
            raise ValueError("this is one of several pages; join their `keys` into one list")
        rows = document.get("keys") if isinstance(document, dict) else document
    else:
        rows = _parse_csv(text)
    has_tokens = isinstance(rows, list) and all(isinstance(row, dict) and "token" in row for row in rows)
    if not (rows and has_tokens):
        raise ValueError(
            "expected rows with a `token`: LiteLLM_VerificationToken as CSV with a header, or the JSON of "
            "/key/list?return_full_object=true"
        )
    return list(rows)


def key_request_for(row: Row, ignored: Collection[str]) -> Row:
    """Return a row's body for /key/generate. Raise `ValueError` if a restriction would be lost."""
    request = {}
    for column, value in row.items():
        value = value.strip() if isinstance(value, str) else value
        is_blank = value in (None, "") or str(value).lower() == "null"
        if is_blank or column in ignored or column in _DESCRIPTIVE_COLUMNS:
            continue
        if column in _PARSERS:
            try:
                request[column] = _PARSERS[column](value)
            except (ValueError, TypeError, KeyError, OverflowError, RecursionError, csv.Error):
                raise ValueError(f"`{column}` can't be read: {str(value)[:80]!r}.") from None
        elif str(value).lower() not in _EMPTY_VALUES and value not in _DEFAULT_RESTRICTIONS.get(column, ()):
            raise ValueError(
                f"`{column}` may restrict it, and is not supported. To go without: --ignore {column}"
            )
    if "token" not in request:
        raise ValueError("`token` is empty.")
    # LiteLLM gives this to every key that its master key made, and here it would make them one user.
    if request.get("user_id") == "default_user_id":
        del request["user_id"]
    if "all-team-models" in request.get("models", ()):
        raise ValueError("Its models are its team's. List them in the file, or allow all: --ignore models")
    return {"key_hash": request.pop("token"), **request}


def _parse_csv(text: str) -> list[Row]:
    if not text:
        raise ValueError("the file is empty")
    text = re.sub(r"^sep=.\n", "", text)  # Excel's hint.
    # Spreadsheets in many countries save with semicolons.
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    try:
        header, *lines = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
    except (csv.Error, ValueError) as error:
        raise ValueError(f"not a CSV file with a header: {error}") from None
    columns = [name.strip().lower() for name in header]
    if len(set(filter(None, columns))) < len(list(filter(None, columns))):
        raise ValueError("two columns have the same name")
    rows = [line for line in lines if "".join(line).strip()]
    for number, line in enumerate(rows, 1):
        if len(line) != len(columns):
            raise ValueError(f"key {number} has {len(line)} values for {len(columns)} columns")
    return [dict(zip(columns, line, strict=True)) for line in rows]


def _parse_array(value: Any) -> Any:
    """Parse JSON's ["a"], or PostgreSQL's {a,"b c"}."""
    if not isinstance(value, str):
        return list(value)
    if value.startswith("["):
        return json.loads(value)
    elements = value.removeprefix("{").removesuffix("}")
    return next(csv.reader([elements], escapechar="\\", skipinitialspace=True))


def _parse_timestamp(value: str) -> str:
    timestamp = datetime.fromisoformat(value)
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).isoformat()


def _parse_integer(value: Any) -> int:
    if not float(value).is_integer():
        raise ValueError
    return int(float(value))


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "token": lambda value: str(value).lower(),
    **dict.fromkeys(("key_name", "key_alias", "user_id", "budget_duration"), str),
    **dict.fromkeys(("spend", "max_budget"), float),
    **dict.fromkeys(("rpm_limit", "tpm_limit", "max_parallel_requests"), _parse_integer),
    "models": _parse_array,
    "expires": _parse_timestamp,
    "metadata": lambda value: json.loads(value) if isinstance(value, str) else value,
    "blocked": lambda value: {"t": True, "true": True, "f": False, "false": False}[str(value).lower()],
}
