"""Checks the chosen deployments, a few at a time, and prints their reports in the config's order."""

import asyncio
import signal
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext

import click

from wispgate.cli.live import weather
from wispgate.cli.live.deployments import Deployment, choose, host_of
from wispgate.cli.live.gateway import open_gateway
from wispgate.cli.live.probe import Probe
from wispgate.cli.live.report import Finding, Report, print_report, summary
from wispgate.cli.terminal import dollars, note
from wispgate.config import Config, forge, litellm
from wispgate.config.yaml_file import read_yaml
from wispgate.core.secrets import Secrets
from wispgate.server import logs

_MAX_CONCURRENT = 4


def check_live(config: Config, names: Sequence[str], max_cost: float, timeout: float) -> None:
    """Exits with 1 unless at least one deployment was checked, and none failed."""
    deployments = choose(config.settings, names)
    count = sum(not each.reason_to_skip for each in deployments)
    if count:
        limit = f"{dollars(max_cost)} each where the price is known"
        note(f"Checking {count} deployment{'s' * (count > 1)}, for at most {limit}.")
    try:
        reports = asyncio.run(_check_all(config, deployments, max_cost, timeout))
    except asyncio.CancelledError:
        raise click.exceptions.Exit(128 + signal.SIGTERM) from None
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if not count:
        raise click.ClickException("No model could be checked.")
    click.echo(f"\n{summary(reports)}")
    if any(report.has_failed for report in reports):
        raise click.exceptions.Exit(1)


def _cancel_on_sigterm() -> None:
    """Has SIGTERM cancel this task, as Ctrl-C does, so that the temporary folder is removed."""
    task = asyncio.current_task()
    assert task
    signal.signal(signal.SIGTERM, lambda *_: task.get_loop().call_soon_threadsafe(task.cancel))


async def _check_all(
    config: Config, deployments: list[Deployment], max_cost: float, timeout: float
) -> list[Report]:
    _cancel_on_sigterm()
    secrets = Secrets(config.secrets)
    logs.configure_for_a_command(secrets)
    root = read_yaml(config.path)
    has_entries = not (litellm.recognises(root) or forge.recognises(root))
    slots = asyncio.Semaphore(_MAX_CONCURRENT)
    host_locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def check(deployment: Deployment) -> Report:
        if reason := deployment.reason_to_skip:
            return Report(deployment, [Finding("skipped", "", reason)])
        # A self-hosted server may load one model at a time, and the others would time out behind it.
        is_self_hosted = deployment.model.base_url.startswith("http://")
        async with host_locks[host_of(deployment.model)] if is_self_hosted else nullcontext(), slots:
            return await Probe(gateway, deployment, secrets, has_entry=has_entries, timeout=timeout).run(
                max_cost
            )

    reports: list[Report] = []
    to_check = [each for each in deployments if not each.reason_to_skip]
    async with open_gateway(config, to_check, weather.TOOL) as gateway:
        tasks = [asyncio.create_task(check(each)) for each in deployments]
        try:
            for task in tasks:
                reports.append(await task)
                print_report(reports[-1], secrets)
        except asyncio.CancelledError:
            # These have been paid for, though they were waiting for their turn to be printed.
            for task in tasks[len(reports) :]:
                if task.done() and not task.cancelled():
                    reports.append(task.result())
                    print_report(reports[-1], secrets)
            note(f"Interrupted with {len(tasks) - len(reports)} unfinished. The rest: {summary(reports)}")
            raise
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
    return reports
