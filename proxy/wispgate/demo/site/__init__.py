"""The task manager's back end, which serves the page, keeps the tasks and mints each visitor's tokens."""

import secrets
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import httpx
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route

from wispgate import console

_STATIC = Path(__file__).with_name("static")
# The page shows untrusted text, and guards its buttons, as the console does.
_CONSOLE = Path(console.__file__).with_name("static")
_CONSOLE_FILES = [_CONSOLE / name for name in ("dom.js", "guard.js", "text.js", "logo.svg")]
# Named here because some systems' own tables call a script plain text, which browsers won't run.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FIRST_TASKS = [
    ("Write the launch post", "today"),
    ("Call the dentist", "this week"),
    ("Review Mira's pull request", "today"),
    ("Book the train to Lisbon", "today"),
    ("Repot the fig tree", "someday"),
]

Task = dict[str, Any]


@dataclass(frozen=True, slots=True)
class TokenMinter:
    gateway: str
    key: str
    budget: float | None

    async def mint(self, user: str) -> dict[str, str]:
        body = {"user": user, "ttl": "5m", "max_budget": self.budget}
        async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
            reply = await http.post(
                f"{self.gateway}/v1/tokens", json=body, headers={"authorization": f"Bearer {self.key}"}
            )
        if not reply.is_success:
            raise HTTPException(502, f"The gateway minted no token: {reply.json()['error']['message']}")
        return dict(reply.json())


def csp_directives(gateway: str) -> str:
    return (
        f"script-src 'self' {gateway}/wispgate.js; style-src 'self' {gateway}/console/static/base.css; "
        f"connect-src 'self' {gateway}; img-src 'self'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )


def create_app(minter: TokenMinter, tasks_token: str, model: str | None) -> Starlette:
    tasks = _TaskApi(tasks_token)
    users: dict[str, str] = {}
    # Cookies don't tell ports apart, and another demo may be running.
    cookie = f"demo-{minter.gateway.rpartition(':')[2]}"
    files = {path.name: path for path in (*_STATIC.iterdir(), *_CONSOLE_FILES) if path.suffix in _MEDIA_TYPES}

    def user_for(request: Request) -> str:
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
        return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix])

    async def session(request: Request) -> Response:
        return JSONResponse({"user": user_for(request), "model": model, "budget": minter.budget})

    async def sign_out(request: Request) -> Response:
        if (signed_in := request.cookies.get(cookie, "")) in users:
            user_for(request)  # A tab that is out of date must not sign out the user who came after its own.
            del users[signed_in]
        return JSONResponse({})

    async def token(request: Request) -> Response:
        return JSONResponse(await minter.mint(user_for(request)))

    async def own_tasks(request: Request) -> Response:
        return JSONResponse(tasks.list_for(user_for(request)))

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


class _TaskList:
    def __init__(self) -> None:
        self.tasks: dict[int, Task] = {}
        self._ids = count(1)
        for title, due in _FIRST_TASKS:
            self.add(title, due)

    def add(self, title: str, due: str = "this week") -> Task:
        task_id = next(self._ids)
        self.tasks[task_id] = {"id": task_id, "title": title, "due": due}
        return self.tasks[task_id]


class _TaskApi:
    """Holds each user's tasks, and serves the API through which the gateway's tools reach them."""

    def __init__(self, token: str) -> None:
        self._credential = f"Bearer {token}".encode()
        self._lists: dict[str, _TaskList] = defaultdict(_TaskList)

    def list_for(self, user: str) -> list[Task]:
        return list(self._lists[user].tasks.values())

    def routes(self) -> list[Route]:
        return [
            Route("/tasks", self._list),
            Route("/tasks", self._add, methods=["POST"]),
            Route("/tasks", self._clear, methods=["DELETE"]),
            Route("/tasks/{id:int}", self._delete, methods=["DELETE"]),
        ]

    def _authorized_list(self, request: Request) -> _TaskList:
        """Return the user's list, to the gateway alone, so that the page can't bypass the gate."""
        if not secrets.compare_digest(request.headers.get("authorization", "").encode(), self._credential):
            raise HTTPException(401, "Only the gateway may call this API.")
        return self._lists[request.path_params["user"]]

    async def _list(self, request: Request) -> Response:
        tasks = self._authorized_list(request).tasks.values()
        due = request.query_params.get("due")
        return JSONResponse([task for task in tasks if due in (None, task["due"])])

    async def _add(self, request: Request) -> Response:
        return JSONResponse(self._authorized_list(request).add(**await request.json()))

    async def _clear(self, request: Request) -> Response:
        tasks = self._authorized_list(request).tasks
        return JSONResponse([tasks.pop(task_id) for task_id in list(tasks)])

    async def _delete(self, request: Request) -> Response:
        task_id = request.path_params["id"]
        if not (task := self._authorized_list(request).tasks.pop(task_id, None)):
            raise HTTPException(404, f"There is no task {task_id}.")
        return JSONResponse(task)
