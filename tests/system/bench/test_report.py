"""A target is met only by figures that meet it."""

import pytest

from bench import BenchError, report
from bench.plan import FULL, QUICK
from bench.rounds import Bench
from bench.subjects import TensorZero, WispgateOnSqlite


def bench_with(ours, theirs, plan=FULL):
    bench = Bench(plan, [WispgateOnSqlite, TensorZero], ["large"])
    for kind, figures in ((WispgateOnSqlite, ours), (TensorZero, theirs)):
        for figure in figures:
            bench.record(kind, large_us=figure)
    return bench


@pytest.mark.parametrize(
    ("bench", "verdict"),
    [
        (bench_with([590, 9000, 500], [1000, 1000, 10]), "met: 0.59x"),
        (bench_with([610, 10, 700], [1000, 1000, 9000]), "MISSED: 0.61x"),
        (bench_with([1], []), "not judged: no TensorZero"),
        (bench_with([100], [1000], QUICK), "not judged: 0.10x"),
    ],
)
def test_a_target_is_judged_on_the_medians_of_a_full_run(bench, verdict):
    assert f"| 0.6x TensorZero's | {verdict}" in report.as_markdown(bench)


def test_a_dropped_subject_leaves_its_reason_and_no_figure():
    bench = bench_with([100], [777])
    bench.drop(TensorZero, BenchError("TensorZero: a wrong answer"))
    text = report.as_markdown(bench)
    assert "TensorZero is missing: a wrong answer" in text
    assert "777" not in text


def test_a_part_that_fails_leaves_only_the_earlier_figures():
    bench = bench_with([100], [1000])
    with pytest.raises(BenchError), bench.whole_or_not_at_all():
        bench.record(WispgateOnSqlite, write_round_us=1)
        raise BenchError("22 records for 176 calls")
    assert bench.figures.keys() == {"large_us"}
