"""The task manager's back end. It serves the page, keeps the tasks, and mints each visitor's tokens."""

import secrets
from dataclasses import dataclass
from pathlib import Path

import httpx
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route

from wispgate import console
from wispgate.cli.demo.site.tasks import Tasks

_STATIC = Path(__file__).with_name("static")
# The page shows strangers' text, and guards its buttons, as the console does.
_CONSOLE = Path(console.__file__).with_name("static")
_BORROWED = [_CONSOLE / name for name in ("dom.js", "guard.js", "text.js", "logo.svg")]
# Named here because some systems' own tables call a script plain text, which browsers won't run.
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


@dataclass(frozen=True, slots=True)
class Minter:
    gateway: str
    key: str
    budget: float | None

    async def mint(self, user: str) -> dict[str, str]:
        wanted = {"user": user, "ttl": "5m", "max_budget": self.budget}
        async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
            reply = await http.post(
                f"{self.gateway}/v1/tokens", json=wanted, headers={"authorization": f"Bearer {self.key}"}
            )
        if not reply.is_success:
            raise HTTPException(502, f"The gateway minted no token: {reply.json()['error']['message']}")
        return dict(reply.json())


def allowed_content(gateway: str) -> str:
    return (
        f"script-src 'self' {gateway}/wispgate.js; style-src 'self' {gateway}/console/static/base.css; "
        f"connect-src 'self' {gateway}; img-src 'self'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )


def create_app(minter: Minter, tasks_token: str, model: str | None) -> Starlette:
    tasks = Tasks(tasks_token)
    users: dict[str, str] = {}
    # Cookies don't tell ports apart, and another demo may be running.
    cookie = f"demo-{minter.gateway.rpartition(':')[2]}"
    files = {path.name: path for path in (*_STATIC.iterdir(), *_BORROWED) if path.suffix in _TYPES}

    def user_of(request: Request) -> str:
        if not (user := users.get(request.cookies.get(cookie, ""))):
            raise HTTPException(401, "You are not signed in. Reload the page.")
        # Tabs share the cookie, so one that starts over would otherwise change the user of the others.
        if request.headers.get("x-demo-user", user) != user:
            raise HTTPException(409, "Another tab has started over.")
        return user

    async def page(request: Request) -> Response:
        html = (_STATIC / "index.html").read_text(encoding="utf-8")
        response = HTMLResponse(html.replace("{gateway}", minter.gateway))
        if request.cookies.get(cookie) not in users:
            # This stands in for an app's sign-in: each browser is a user of its own.
            session = secrets.token_urlsafe(32)
            users[session] = f"guest-{secrets.token_hex(3)}"
            response.set_cookie(cookie, session, httponly=True, samesite="strict")
        return response

    async def static(request: Request) -> Response:
        if not (path := files.get(request.path_params["name"])):
            raise HTTPException(404)
        return Response(path.read_bytes(), media_type=_TYPES[path.suffix])

    async def session(request: Request) -> Response:
        return JSONResponse({"user": user_of(request), "model": model, "budget": minter.budget})

    async def sign_out(request: Request) -> Response:
        if (signed_in := request.cookies.get(cookie, "")) in users:
            user_of(request)  # A tab that is out of date must not sign out the user who came after its own.
            del users[signed_in]
        return JSONResponse({})

    async def token(request: Request) -> Response:
        return JSONResponse(await minter.mint(user_of(request)))

    async def own_tasks(request: Request) -> Response:
        return JSONResponse(tasks.of(user_of(request)))

    return Starlette(
        routes=[
            Route("/", page),
            Route("/static/{name}", static),
            Route("/session", session),
            Route("/session", sign_out, methods=["DELETE"]),
            Route("/token", token, methods=["POST"]),
            Route("/tasks", own_tasks),
            Mount("/users/{user}", routes=tasks.routes()),
        ]
    )
