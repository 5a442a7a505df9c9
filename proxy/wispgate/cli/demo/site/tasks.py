"""Each user's tasks, and the API through which the gateway's tools reach them."""

from collections import defaultdict
from itertools import count
from secrets import compare_digest
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

_FIRST_TASKS = [
    ("Write the launch post", "today"),
    ("Call the dentist", "this week"),
    ("Review Mira's pull request", "today"),
    ("Book the train to Lisbon", "today"),
    ("Repot the fig tree", "someday"),
]

Task = dict[str, Any]


class _List:
    def __init__(self) -> None:
        self.tasks: dict[int, Task] = {}
        self._ids = count(1)
        for title, due in _FIRST_TASKS:
            self.add(title, due)

    def add(self, title: str, due: str = "this week") -> Task:
        task_id = next(self._ids)
        self.tasks[task_id] = {"id": task_id, "title": title, "due": due}
        return self.tasks[task_id]


class Tasks:
    def __init__(self, token: str) -> None:
        self._credential = f"Bearer {token}".encode()
        self._lists: dict[str, _List] = defaultdict(_List)

    def of(self, user: str) -> list[Task]:
        return list(self._lists[user].tasks.values())

    def routes(self) -> list[Route]:
        return [
            Route("/tasks", self._list),
            Route("/tasks", self._add, methods=["POST"]),
            Route("/tasks", self._clear, methods=["DELETE"]),
            Route("/tasks/{id:int}", self._delete, methods=["DELETE"]),
        ]

    def _opened(self, request: Request) -> _List:
        """Only the gateway has the credential, so the page can't change a task but through the gate."""
        if not compare_digest(request.headers.get("authorization", "").encode(), self._credential):
            raise HTTPException(401, "Only the gateway may call this API.")
        return self._lists[request.path_params["user"]]

    async def _list(self, request: Request) -> Response:
        tasks, due = self._opened(request).tasks.values(), request.query_params.get("due")
        return JSONResponse([task for task in tasks if due in (None, task["due"])])

    async def _add(self, request: Request) -> Response:
        return JSONResponse(self._opened(request).add(**await request.json()))

    async def _clear(self, request: Request) -> Response:
        tasks = self._opened(request).tasks
        return JSONResponse([tasks.pop(task_id) for task_id in list(tasks)])

    async def _delete(self, request: Request) -> Response:
        task_id = request.path_params["id"]
        if not (task := self._opened(request).tasks.pop(task_id, None)):
            raise HTTPException(404, f"There is no task {task_id}.")
        return JSONResponse(task)
