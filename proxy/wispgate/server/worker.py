"""The program that a supervisor starts. Its arguments are two descriptors: the listener and the channel."""

import os
import socket
import sys

from wispgate.config import Config
from wispgate.core.background import BackgroundTasks
from wispgate.core.errors import SetupError
from wispgate.core.sanitize import Secrets
from wispgate.server import ipc, logs, process
from wispgate.server.gateway import GatewayServer, open_server
from wispgate.server.ipc import Channel, ConfigResult, Drain, RecordReload, UseConfig


async def run_worker(listener: socket.socket, end: socket.socket) -> None:
    """Serve with the config that the supervisor sends, until told to stop or left an orphan."""
    channel = await Channel.open(end)
    if not isinstance(first := await channel.receive(), UseConfig):
        return
    secrets = Secrets(first.config.secrets)
    logs.configure(secrets, worker=os.getpid())
    tasks = BackgroundTasks()
    stop = process.StopSignal()
    try:
        async with open_server(first.config, listener, secrets) as server:
            # This never forces a stop: systemd signals every process, and the supervisor then says so too.
            process.on_stop_signals(stop.requested.set)
            channel.send(ConfigResult())
            follower = tasks.start("supervisor channel", _follow_supervisor(channel, server, stop))
            await stop.requested.wait()
            # An orphan frees the port at once, for the gateway that takes its place.
            await server.drain(stop, with_delay=not follower.done())
    except SetupError as error:
        channel.send(ConfigResult(str(error)))
        await channel.receive()  # the supervisor hangs up once it has the whole message


async def _follow_supervisor(channel: Channel, server: GatewayServer, stop: process.StopSignal) -> None:
    """Carry out the supervisor's messages until it is gone."""
    reloads = BackgroundTasks()
    while message := await channel.receive():
        match message:
            case UseConfig(config):
                # In a task, so that a slow import doesn't hold up an order to drain.
                reloads.start("config reload", _reload(channel, server, config))
            case RecordReload(error):
                server.record_reload(error)
            case Drain(force):
                stop.requested.set()
                if force:
                    stop.forced.set()
    await reloads.close()
    stop.requested.set()


async def _reload(channel: Channel, server: GatewayServer, config: Config) -> None:
    try:
        await server.reload(config)
    except Exception as error:
        channel.send(ConfigResult(str(error) if isinstance(error, SetupError) else repr(error)))
    else:
        channel.send(ConfigResult())


if __name__ == "__main__":
    inherited = [socket.socket(fileno=int(number)) for number in sys.argv[1:]]
    for sock in inherited:
        sock.set_inheritable(False)  # a tool's child would keep the port, and hide this worker's death
    with ipc.using_metrics_folder(os.environ[ipc.METRICS_FOLDER_VARIABLE]):
        process.run(run_worker(*inherited))
