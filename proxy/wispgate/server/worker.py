"""The program that a supervisor starts. Its arguments are two descriptors: the listener and the channel."""

import asyncio
import os
import socket
import sys

from wispgate.config import Config
from wispgate.core.errors import SetupError
from wispgate.core.secrets import Secrets
from wispgate.server import logs, metrics_folder, process
from wispgate.server.channel import Channel, Drain, Outcome, RecordReload, Use
from wispgate.server.service import Service, open_service


async def work(listener: socket.socket, end: socket.socket) -> None:
    channel = await Channel.over(end)
    if not isinstance(first := await channel.receive(), Use):
        return
    scrubber = logs.configure(Secrets(first.config.secrets), worker=os.getpid())
    stop = process.Stop()
    try:
        async with open_service(first.config, listener, scrubber) as service:
            # This never hurries: systemd signals every process, and the supervisor then says so too.
            process.on_stop_signals(stop.asked.set)
            channel.send(Outcome())
            orders = asyncio.create_task(_obey(channel, service, stop))
            await stop.asked.wait()
            # An orphan frees the port at once, for the gateway that takes its place.
            await service.drain(stop, with_delay=not orders.done())
    except SetupError as error:
        channel.send(Outcome(str(error)))
        await channel.receive()  # the supervisor hangs up once it has the whole message


async def _obey(channel: Channel, service: Service, stop: process.Stop) -> None:
    """Returns when the supervisor is gone."""
    reloads: set[asyncio.Task[None]] = set()
    while message := await channel.receive():
        match message:
            case Use(config):
                # In a task, so that a slow import doesn't hold up an order to drain.
                reloads = {asyncio.create_task(_reload(channel, service, config))}
            case RecordReload(error):
                service.record_reload(error)
            case Drain(hurry):
                stop.asked.set()
                if hurry:
                    stop.hurried.set()
    for task in reloads:
        task.cancel()
    stop.asked.set()


async def _reload(channel: Channel, service: Service, config: Config) -> None:
    try:
        await service.reload(config)
    except Exception as error:
        channel.send(Outcome(str(error) if isinstance(error, SetupError) else repr(error)))
    else:
        channel.send(Outcome())


if __name__ == "__main__":
    inherited = [socket.socket(fileno=int(number)) for number in sys.argv[1:]]
    for each in inherited:
        each.set_inheritable(False)  # a tool's child would keep the port, and hide this worker's death
    with metrics_folder.using(os.environ[metrics_folder.VARIABLE]):
        process.run(work(*inherited))
