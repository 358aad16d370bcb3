import pytest

from voice_supervisor_policies.preamble_filter import PreambleFilter

SAID = "We have two rooms and the larger one looks"
REST = "out over the harbour."


def passed(said, new, size):
    preamble = PreambleFilter(said)
    fed = "".join(preamble.feed(new[at : at + size]) for at in range(0, len(new), size))
    return fed + preamble.finish()


@pytest.mark.parametrize("size", [1, 5, 999])
@pytest.mark.parametrize(
    ("said", "preamble", "rest"),
    [
        (SAID, "I apologize for the interruption. ", f"larger one looks {REST}"),
        (SAID, "I apologize for the confusion. ", f"the larger one looks {REST}"),
        (SAID, "Sure, here is the rest: ", REST),
        (SAID, "Sure! Here's the rest of my message:\n\n", REST),
        (SAID, "Sure, ", f"{SAID} {REST}"),
        (SAID, "Sorry about that. ", REST),
        (SAID, "Sorry, my last message was cut off. Let me continue: ", REST),
        (SAID, "Disculpe la interrupción. ", f"larger one looks {REST}"),
        ("We have two rooms.", "Sorry for the interruption. ", "Both are free."),
        ("We have two rooms.", "Here is the rest: ", "Both are free."),
    ],
)
def test_a_preamble_is_dropped(said, preamble, rest, size):
    assert passed(said, preamble + rest, size) == rest


@pytest.mark.parametrize("size", [1, 999])
@pytest.mark.parametrize(
    ("said", "new"),
    [
        ("", "Sure, here is the rest: two teas."),
        (SAID, REST),
        ("It is late and", "I apologize for the delay. It comes on Friday."),
        ("Your appointment is on", "Monday. Your appointment is on the second floor."),
        ("The line is down.", "Sorry for the interruption to your service. It is back at noon."),
        ("That was the soup.", "Here is the rest of your order: two teas."),
        ("Sorry for the interruption. We", "Sorry for the interruption. We are back."),
        ("You asked about parking.", "Of course, it is free."),
    ],
)
def test_the_replys_own_words_are_kept(said, new, size):
    assert passed(said, new, size) == new


@pytest.mark.parametrize("new", ["out", " out", SAID])
def test_a_plain_continuation_does_not_wait(new):
    assert PreambleFilter(SAID).feed(new) == new
