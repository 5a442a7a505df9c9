"""Runs a `Probe` on each chosen deployment, a few at a time, and prints reports in the config's order."""

import asyncio
import signal
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext

import click

from wispgate.cli.commands.check import weather
from wispgate.cli.commands.check.deployments import CheckTarget, format_location, host_for, select_deployments
from wispgate.cli.commands.check.gateway import open_gateway
from wispgate.cli.commands.check.probe import Finding, Probe, ProbeReport
from wispgate.cli.terminal import format_usd, note
from wispgate.config import Config
from wispgate.config.importers import forge, litellm
from wispgate.config.yaml.parse import read_yaml
from wispgate.core.sanitize import Secrets, escape_unprintable
from wispgate.server import logs

_MAX_CONCURRENT = 4
_COLORS = {"ok": "green", "warning": "yellow", "FAILED": "red"}
_STATUS_WIDTH = 9
_SUBJECT_WIDTH = 13


def check_live(config: Config, names: Sequence[str], max_cost: float, timeout: float) -> None:
    """Check the named models, or else all. Exit with 1 if one failed, or none could be checked."""
    deployments = select_deployments(config.settings, names)
    count = sum(not deployment.reason_to_skip for deployment in deployments)
    if count:
        limit = f"{format_usd(max_cost)} each where the price is known"
        note(f"Checking {count} deployment{'s' * (count > 1)}, for at most {limit}.")
    try:
        reports = asyncio.run(_check_all(config, deployments, max_cost, timeout))
    except asyncio.CancelledError:
        raise click.exceptions.Exit(128 + signal.SIGTERM) from None
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if not count:
        raise click.ClickException("No model could be checked.")
    click.echo(f"\n{_summarize(reports)}")
    if any(report.has_failed for report in reports):
        raise click.exceptions.Exit(1)


async def _check_all(
    config: Config, deployments: list[CheckTarget], max_cost: float, timeout: float
) -> list[ProbeReport]:
    # SIGTERM cancels this task, as Ctrl-C does, so that the temporary folder is removed.
    main = asyncio.current_task()
    assert main
    signal.signal(signal.SIGTERM, lambda *_: main.get_loop().call_soon_threadsafe(main.cancel))
    secrets = Secrets(config.secrets)
    logs.configure_for_a_command(secrets)
    root = read_yaml(config.path)
    has_entries = not (litellm.is_litellm_file(root) or forge.is_forge_file(root))
    slots = asyncio.Semaphore(_MAX_CONCURRENT)
    host_locks = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def check(deployment: CheckTarget) -> ProbeReport:
        if reason := deployment.reason_to_skip:
            return ProbeReport(deployment, [Finding("skipped", "", reason)])
        # A self-hosted server may load one model at a time, and the others would time out behind it.
        is_self_hosted = deployment.model.base_url.startswith("http://")
        async with host_locks[host_for(deployment.model)] if is_self_hosted else nullcontext(), slots:
            return await Probe(gateway, deployment, secrets, has_entries, timeout).run(max_cost)

    reports: list[ProbeReport] = []
    to_check = [deployment for deployment in deployments if not deployment.reason_to_skip]
    async with open_gateway(config, to_check, weather.TOOL) as gateway:
        tasks = [asyncio.create_task(check(deployment)) for deployment in deployments]
        try:
            for task in tasks:
                reports.append(await task)
                _print_report(reports[-1], secrets)
        except asyncio.CancelledError:
            # These have been paid for, though they were waiting for their turn to be printed.
            for task in tasks[len(reports) :]:
                if task.done() and not task.cancelled():
                    reports.append(task.result())
                    _print_report(reports[-1], secrets)
            note(f"Interrupted with {len(tasks) - len(reports)} unfinished. The rest: {_summarize(reports)}")
            raise
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
    return reports


def _print_report(report: ProbeReport, secrets: Secrets) -> None:
    def safe(text: str) -> str:
        return escape_unprintable(secrets.scrub(text))

    indent = " " * (2 + _STATUS_WIDTH + _SUBJECT_WIDTH)
    click.echo()
    click.secho(safe(f"{report.deployment.label} ({format_location(report.deployment.model)})"), bold=True)
    for finding in report.findings:
        status = click.style(finding.status.ljust(_STATUS_WIDTH), fg=_COLORS.get(finding.status))
        subject = finding.subject and finding.subject.ljust(_SUBJECT_WIDTH)
        click.echo(f"  {status}{subject}{safe(finding.detail)}".rstrip())
        if finding.fix:
            click.echo(f"{indent}Fix: {safe(finding.fix)}")
        for line in finding.yaml.splitlines():
            click.echo(f"{indent}  {safe(line)}")
    if report.calls:
        click.echo(f"  {'used':{_STATUS_WIDTH}}{_format_usage(report)}")


def _summarize(reports: list[ProbeReport]) -> str:
    skipped = sum(bool(report.deployment.reason_to_skip) for report in reports)
    failed = sum(report.has_failed for report in reports)
    counts = f"{len(reports) - skipped - failed} passed, {failed} failed, {skipped} skipped."
    unpriced = ", not counting models without a price" * any(report.has_unpriced_usage for report in reports)
    return f"{counts} Cost: {format_usd(sum(report.cost for report in reports))}{unpriced}."


def _format_usage(report: ProbeReport) -> str:
    usages = [call["usage"] for call in report.calls]
    tokens_in = sum(usage["prompt_tokens"] for usage in usages)
    tokens_out = sum(usage["completion_tokens"] for usage in usages)
    cached = sum(usage.get("prompt_tokens_details", {}).get("cached_tokens", 0) for usage in usages)
    seconds = sum(call.get("duration_ms", 0) for call in report.calls) / 1000
    parts = [
        f"{len(usages)} call{'s' * (len(usages) > 1)} in {seconds:.1f} s",
        f"{tokens_in:,} tokens in" + f" ({cached:,} cached)" * bool(cached),
        f"{tokens_out:,} out",
        "cost unknown" if report.has_unpriced_usage else format_usd(report.cost),
    ]
    return ", ".join(parts) + " (estimated)" * any(usage.get("estimated") for usage in usages)
