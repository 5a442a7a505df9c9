"""Takes a user through an OAuth sign-in in their browser."""

import asyncio
import secrets
import threading
import webbrowser

import click
from aiohttp import web

from wispgate.cli.client import Client
from wispgate.cli.terminal import CommandError, interruptible, note
from wispgate.oauth.codes import STEP_TTL


async def obtain_code(client: Client, name: str, *, paste: bool) -> str:
    """Return the code that the sign-in ends with, from a loopback redirect or pasted by the user."""
    if paste:
        note(f"Sign in at {(await client.post('/v1/connections', name=name))['link']}")
        with interruptible():
            return str(click.prompt("Code", err=True))

    callbacks = asyncio.Queue[dict[str, str]]()
    path = f"/{secrets.token_hex(16)}"

    async def on_callback(request: web.Request) -> web.Response:
        callbacks.put_nowait(dict(request.query))
        outcome = "" if "code" in request.query else "Nothing was connected. "
        return web.Response(text=f"{outcome}You can close this window, and go back to the terminal.")

    app = web.Application()
    app.router.add_get(path, on_callback)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return_to = f"http://127.0.0.1:{runner.addresses[0][1]}{path}"
        link = (await client.post("/v1/connections", name=name, return_to=return_to))["link"]
        note(f"Sign in at {link}")
        # Some browsers don't return until they are closed.
        threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
        query = await asyncio.wait_for(callbacks.get(), STEP_TTL)
    except TimeoutError:
        raise CommandError("Nobody signed in. For a browser on another machine, add --paste.") from None
    finally:
        await runner.cleanup()
    if "code" not in query:
        raise CommandError(query.get("error", "The browser came back without a code."))
    return query["code"]
