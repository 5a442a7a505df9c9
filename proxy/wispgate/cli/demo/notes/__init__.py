"""Someone else's service, as it were: an MCP server of notes, behind its own OAuth sign-in."""

from pathlib import Path
from typing import Any

from mcp.server import MCPServer
from mcp.server.auth.settings import AuthSettings
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response

from wispgate.cli.demo.notes.authority import SCOPE, Authority

_HERE = Path(__file__).parent
_NOTES = [
    {"title": "Launch", "text": "The launch is on Friday at 10:00. The post needs a picture."},
    {"title": "Stand-up", "text": "Mira wants her pull request merged before the launch."},
    {"title": "Lisbon", "text": "The 08:12 train has a quiet coach. Ask for a window seat."},
    {"title": "Garden", "text": "The fig tree needs a 40 cm pot, and less water in winter."},
]


def allowed_content(gateway: str) -> str:
    # Browsers hold the redirect after a form to `form-action` too.
    return f"style-src 'self'; form-action 'self' {gateway}"


def create_app(url: str, callback: str) -> Starlette:
    authority = Authority(url, callback)
    settings = {
        "issuer_url": url,
        "resource_server_url": f"{url}/mcp",
        "validate_token_resource": True,
        "required_scopes": [SCOPE],
        "client_registration_options": {"enabled": True, "valid_scopes": [SCOPE], "default_scopes": [SCOPE]},
        "revocation_options": {"enabled": True},
    }
    server = MCPServer(
        "Notes", auth_server_provider=authority, auth=AuthSettings.model_validate(settings), log_level="ERROR"
    )

    @server.tool()
    def search(query: str) -> dict[str, Any]:
        """Find the user's notes that hold any of these words. An empty query gives them all."""
        words = query.lower().split() or [""]
        found = [note for note in _NOTES if any(word in " ".join(note.values()).lower() for word in words)]
        return {"notes": found}

    async def consent(request: Request) -> Response:
        ticket = request.query_params.get("ticket", "")
        is_allowed = request.method == "POST" and (await request.form()).get("decision") == "allow"
        if not authority.is_asking(ticket):
            return PlainTextResponse("This sign-in is over. Close the window and start another.", 404)
        if request.method == "POST":
            return RedirectResponse(authority.decide(ticket, is_allowed), 303)
        return HTMLResponse((_HERE / "consent.html").read_bytes())

    async def style(request: Request) -> Response:
        return Response((_HERE / "consent.css").read_bytes(), media_type="text/css")

    server.custom_route("/consent", ["GET", "POST"])(consent)
    server.custom_route("/consent.css", ["GET"])(style)
    return server.streamable_http_app(stateless_http=True, json_response=True)
