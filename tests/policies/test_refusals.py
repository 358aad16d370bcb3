import pytest

from voice_supervisor_policies.refusals import Message, Refusals


def chat(ids):
    """Capitals are the agent's messages."""
    return [Message(name, is_the_agents=name.isupper()) for name in ids]


@pytest.mark.parametrize(
    ("refused", "left_out"),
    [("aAb", "b"), ("aAbc", "bc"), ("aAbB", "b"), ("aAbBc", "c"), ("a", "")],
)
def test_the_callers_newest_words_go_first(refused, left_out):
    refusals = Refusals()
    refusals.answered("a")
    assert refusals.refused(chat(refused)) == len(left_out)
    assert refusals.left_out == set(left_out)


def test_after_a_second_refusal_in_a_row_all_that_was_never_answered_goes():
    refusals = Refusals()
    refusals.answered("a")
    refusals.refused(chat("aAb"))
    refusals.refused(chat("aAc"))
    assert refusals.left_out == set("Abc")


def test_an_answer_between_refusals_starts_afresh():
    refusals = Refusals()
    refusals.refused(chat("a"))
    refusals.answered("b")
    refusals.refused(chat("bBc"))
    assert refusals.left_out == set("ac")


def test_an_answer_to_another_chat_does_not_make_this_one_suspect():
    refusals = Refusals()
    refusals.answered("aAb")
    refusals.answered("x")
    refusals.refused(chat("aAbBc"))
    refusals.refused(chat("aAbBd"))
    assert refusals.left_out == set("Bcd")
