"""Chooses the model that the task manager talks to."""

import os
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import click
import httpx

from wispgate.access.billing.prices import price_table_for
from wispgate.config import ModelConfig
from wispgate.config.schema.builtin_profiles import PROVIDERS
from wispgate.core.sanitize import escape_unprintable

# In the order that their keys are looked for. Each is cheap, calls tools and has a list price.
DEFAULT_MODELS = {
    "openai": "gpt-5.4-mini",
    "anthropic": "claude-haiku-4-5",
    "openrouter": "openai/gpt-5.4-mini",
    "gemini": "gemini-3.5-flash",
    "groq": "openai/gpt-oss-120b",
    "mistral": "mistral-small-latest",
    "deepseek": "deepseek-flash",
    "xai": "grok-4.3",
}
# A budget needs a price. This one errs on the high side.
_ASSUMED_PRICE = {"input": 5, "output": 25}
_OLLAMA_PORT = 11434


@dataclass(frozen=True, slots=True)
class RealModel:
    name: str
    source: str
    """Why this one, for the user."""
    config: dict[str, Any]
    """Its entry in `models`."""
    is_paid: bool


def choose_model(requested: str | None) -> RealModel | None:
    """Return the model that --model or else the environment names, or None for the scripted one."""
    if requested is None:
        return _detect_model()
    if requested == "scripted":
        return None
    provider, _, model = requested.partition("/")
    if provider == "ollama":
        return _ollama_model(model)
    if provider not in DEFAULT_MODELS:
        choices = ", ".join(["scripted", *DEFAULT_MODELS, "ollama"])
        raise click.BadParameter(f"{provider!r} is not one of {choices}.", param_hint="--model")
    return _hosted_model(provider, model or DEFAULT_MODELS[provider])


def _detect_model() -> RealModel | None:
    """Choose by environment variables alone, probing no port that the user didn't name."""
    for provider, model in DEFAULT_MODELS.items():
        # Only the first: GOOGLE_API_KEY is often a key for something else.
        if _getenv(PROVIDERS[provider].key_variables[0]):
            return _hosted_model(provider, model)
    try:
        return _ollama_model("") if _getenv("OLLAMA_HOST") else None
    except click.ClickException as error:
        click.echo(escape_unprintable(f"{error.message} Using the scripted model."), err=True)
        return None


def _hosted_model(provider: str, model: str) -> RealModel:
    variable = PROVIDERS[provider].key_variables[0]
    if not _getenv(variable):
        raise click.ClickException(f"--model {provider} needs {variable}.")
    config: dict[str, Any] = {"provider": provider, "model": model, "api_key": f"${{{variable}}}"}
    source = variable
    # As in the providers' SDKs. A key that was issued by a proxy must not go to the provider.
    address = f"{provider.upper()}_BASE_URL"
    if _getenv(address):
        config["base_url"] = f"${{{address}}}"
        source = f"{variable} and {address}"
    if not price_table_for(ModelConfig(provider=provider, model=model), has_budget=True):
        config["price"] = _ASSUMED_PRICE
    return RealModel(f"{provider}/{model}", source, config, is_paid=True)


def _ollama_model(model: str) -> RealModel:
    url = _ollama_url()
    model = model or _first_model_with_tools(url)
    # Loading a model can take minutes.
    config = {"provider": "ollama", "model": model, "base_url": url, "timeout": "5m"}
    return RealModel(f"ollama/{model}", url, config, is_paid=False)


def _ollama_url() -> str:
    """Complete OLLAMA_HOST, which may leave out the scheme, the host or the port."""
    value = _getenv("OLLAMA_HOST").rstrip("/")
    if "://" in value:
        return value.removesuffix("/v1")
    try:
        parts = urlsplit(f"//{value}")
        port = parts.port or _OLLAMA_PORT
    except ValueError as error:
        raise click.ClickException(
            f"OLLAMA_HOST is not an address: {escape_unprintable(str(error))}"
        ) from None
    host = "127.0.0.1" if parts.hostname in (None, "0.0.0.0", "::") else parts.hostname
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _first_model_with_tools(url: str) -> str:
    try:
        with httpx.Client(base_url=url, timeout=10, trust_env=False) as ollama:
            for model in ollama.get("/api/tags").raise_for_status().json()["models"]:
                details = ollama.post("/api/show", json={"model": model["name"]}).json()
                if "tools" in details.get("capabilities", ()):
                    return str(model["name"])
        problem = "has no model that calls tools. Try `ollama pull qwen3`"
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError, AttributeError):
        problem = "didn't list its models. Check that it is running"
    raise click.ClickException(f"Ollama at {escape_unprintable(url)} {problem}.")


def _getenv(name: str) -> str:
    return os.environ.get(name, "").strip()
