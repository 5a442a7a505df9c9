"""Authenticates requests to providers. A new scheme is a `RequestSigner` and a line in `signer_for`."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from msgspec.structs import replace

from wispgate.config import ModelConfig
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, Problem
from wispgate.core.sanitize import Secrets
from wispgate.wire.provider_errors import BILLING_ERROR, UnknownKeyError

if TYPE_CHECKING:
    from wispgate.oauth.connections import Connections


class RequestSigner(ABC):
    """Adds credentials to one request. Credentials that outlive it need a cache outside the signer."""

    @abstractmethod
    async def sign(self, method: str, url: str, headers: dict[str, str], body: bytes) -> dict[str, str]:
        """Return the headers to send. The arguments are final, and header names are in lower case.

        Raise `provider_failure` if there are no credentials to be had, so that the call can fall back.
        """

    def explain(self, problem: Problem) -> Problem:
        """Reword the request's failure for the client, and scrub any credential that is not in the config."""
        return problem

    async def on_failure(self, error: GatewayError) -> None:  # noqa: B027
        """React to the request's failure, such as by dropping a refused token. May raise a better error."""


async def signer_for(
    model: ModelConfig, caller: Caller | None = None, connections: "Connections | None" = None
) -> RequestSigner:
    """Choose how to sign a request to this model. The gateway's own requests have no `caller`.

    This runs before anything is reserved, so a user who has yet to sign in is refused at no cost.
    """
    if model.auth == "oauth" and caller and connections:
        return UserKeySigner(model, await connections.model_key(caller), caller, connections)
    return ApiKeySigner(model, model.api_key)


class ApiKeySigner(RequestSigner):
    """Sends a key in the header that the profile names, unless the model's `headers` set that one."""

    def __init__(self, model: ModelConfig, key: str | None) -> None:
        self._model = model
        self._key = key

    async def sign(self, method: str, url: str, headers: dict[str, str], body: bytes) -> dict[str, str]:
        name = self._model.profile.key_header
        if not self._key or name in map(str.lower, self._model.headers):
            return headers
        return headers | {name: f"Bearer {self._key}" if name == "authorization" else self._key}


class UserKeySigner(ApiKeySigner):
    """Sends the user's own OpenRouter key, which they granted through OAuth."""

    def __init__(self, model: ModelConfig, key: str, caller: Caller, connections: "Connections") -> None:
        super().__init__(model, key)
        self._caller = caller
        self._connections = connections

    def explain(self, problem: Problem) -> Problem:
        """Address the user, since no operator can fix their key."""
        if problem.code == "provider_key_refused":
            message = (
                "OpenRouter refused this request with your own OpenRouter key. Check its settings there."
            )
            return replace(problem, message=message)
        if problem.code == BILLING_ERROR:
            message = "Your own OpenRouter key has too little credit for this request. Check its limit there."
            return replace(problem, message=message)
        return Secrets([self._key or ""]).scrub_problem(problem)

    async def on_failure(self, error: GatewayError) -> None:
        """Drop a key that OpenRouter no longer knows, and raise an error with a new sign-in link."""
        if isinstance(error, UnknownKeyError):
            await self._connections.model_key(self._caller, refused=self._key)
