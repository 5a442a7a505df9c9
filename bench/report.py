"""Medians and verdicts, as Markdown or as plain data."""

from dataclasses import asdict, replace
from statistics import median
from typing import Any

from bench import machine
from bench.measures import ALONE, BESIDE_OTHERS, TARGETS, TITLES, Target
from bench.plan import FULL
from bench.rounds import Bench
from bench.subjects.baseline import Baseline
from bench.subjects.wispgate import WispgateOnSqlite


def judge(bench: Bench, name: str, target: Target) -> tuple[float | None, str]:
    value = bench.median(target.measure, name)
    if value is not None and target.against:
        theirs = bench.median(target.measure, target.against)
        value = value / theirs if theirs else None
    if value is None or not _is_full_size(bench):
        return value, "not judged"
    return value, "met" if value <= target.most else "MISSED"


def as_data(bench: Bench) -> dict[str, Any]:
    figures = {
        measure: {
            name: {"median": bench.median(measure, name), "rounds": each} for name, each in rounds.items()
        }
        for measure, rounds in bench.figures.items()
    }
    targets = [
        {"subject": kind.name, **asdict(target), "value": value, "verdict": verdict}
        for target in _targets(bench)
        for kind in bench.gateways
        if kind.name in bench.figures[target.measure]
        for value, verdict in [judge(bench, kind.name, target)]
    ]
    return {
        "machine": machine.describe(),
        "plan": asdict(bench.plan),
        "figures": figures,
        "targets": targets,
        "missing": bench.missing,
        "notes": bench.notes,
    }


def as_markdown(bench: Bench) -> str:
    everyone, ours = ([kind.name for kind in kinds] for kinds in (bench.subjects, bench.gateways))
    verdicts = [
        [TITLES[target.measure], _limit(target), *(_verdict(bench, name, target) for name in ours)]
        for target in _targets(bench)
    ]
    caveat = "" if _is_full_size(bench) else " The loads are far smaller than their titles say."
    paragraphs = [
        f"{machine.describe()}.\nMedians of {bench.plan.rounds}.{caveat}",
        _table(["", *everyone], _rows(bench, BESIDE_OTHERS, everyone)),
        _table(["", *ours], _rows(bench, ALONE, ours)),
        _table(["Target", "At most", *ours], verdicts),
        *(_comparison(bench, kind.name) for kind in bench.subjects if issubclass(kind, Baseline)),
        *(f"{name} is missing: {reason}" for name, reason in bench.missing.items()),
        *bench.notes,
    ]
    return "\n\n".join(filter(None, paragraphs))


def _comparison(bench: Bench, baseline: str) -> str:
    """Tabulate each figure against the baseline's. Ratios are taken round by round, which cancels drift."""
    rows = []
    for measure, figures in bench.figures.items():
        pairs = zip(figures.get(WispgateOnSqlite.name, ()), figures.get(baseline, ()), strict=False)
        if ratios := [ours / theirs for ours, theirs in pairs if theirs > 0]:
            rows.append([TITLES[measure], *(_figure(pick(ratios), True) for pick in (median, min, max))])
    return _table([f"Against {baseline}", "Median", "Lowest", "Highest"], rows)


def _is_full_size(bench: Bench) -> bool:
    return replace(bench.plan, rounds=FULL.rounds) == FULL


def _targets(bench: Bench) -> list[Target]:
    return [each for each in TARGETS if each.measure in bench.figures and bench.gateways]


def _rows(bench: Bench, titles: dict[str, str], names: list[str]) -> list[list[str]]:
    return [
        [title, *(_figure(bench.median(measure, name), measure.endswith("_x")) for name in names)]
        for measure, title in titles.items()
        if measure in bench.figures
    ]


def _limit(target: Target) -> str:
    unit = f"x {target.against}'s" if target.against else "x" if target.measure.endswith("_x") else ""
    return f"{target.most:,g}{unit}"


def _verdict(bench: Bench, name: str, target: Target) -> str:
    if name not in bench.figures[target.measure]:
        return ""
    value, verdict = judge(bench, name, target)
    if value is None:
        return f"{verdict}: no {target.against}"
    return f"{verdict}: {_figure(value, bool(target.against) or target.measure.endswith('_x'))}"


def _figure(value: float | None, is_ratio: bool) -> str:
    if value is None:
        return ""
    decimals = 0 if value >= 20 else 2 if abs(value) >= 0.1 else 3
    return f"{value:,.{decimals}f}{'x' if is_ratio else ''}"


def _table(head: list[str], body: list[list[str]]) -> str:
    if not body:
        return ""
    widths = [max(map(len, column)) for column in zip(head, *body, strict=True)]
    lines = [head, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
