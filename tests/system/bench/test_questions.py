"""A proxy can't look fast by answering wrongly."""

import pytest

from bench import BenchError, answers, questions, translation

ONE, TWO, THREE, ENDING = answers.chunks(3)


def test_a_whole_stream_is_accepted_with_or_without_heartbeats():
    questions.paced(3).check(200, ONE + TWO + THREE + ENDING)
    questions.paced(3).check(200, ONE + b": waiting\n\n" + TWO + THREE + ENDING)


@pytest.mark.parametrize(
    ("status", "reply"),
    [
        pytest.param(502, ONE + TWO + THREE + ENDING, id="wrong status"),
        pytest.param(200, ONE + THREE + ENDING, id="lost chunk"),
        pytest.param(200, ONE + THREE + TWO + ENDING, id="out of order"),
        pytest.param(200, ONE + TWO + THREE, id="no ending"),
        pytest.param(200, ONE + TWO + THREE + b'data: {"error": {}}\n\n' + ENDING, id="error event"),
        pytest.param(200, b"", id="empty"),
    ],
)
def test_a_wrong_stream_is_refused(status, reply):
    with pytest.raises(BenchError):
        questions.paced(3).check(status, reply)


def test_a_translated_stream_needs_every_word_and_its_ending():
    question = translation.streams(3)["to_messages"].question
    first, second, third, ending = answers.message_events(3)
    question.check(200, first + second + third + ending)
    for wrong in (first + third + ending, first + second + third, b""):
        with pytest.raises(BenchError):
            question.check(200, wrong)


def test_a_short_answer_is_refused():
    with pytest.raises(BenchError):
        questions.SMALL.check(200, answers.whole(1))


def test_the_large_request_is_100_kb():
    assert len(questions.LARGE.body) == pytest.approx(100_000, rel=0.03)


def test_no_two_runs_can_be_taken_for_a_request_and_its_retry():
    run = questions.Run("write", 1)
    assert len({run.body, run.body, questions.Run("write", 1).body}) == 3
