import pytest

from voice_supervisor_policies.loop_detector import LoopDetector

SENTENCE = "Let me update that record for you. "


def run(text, size, said=""):
    loop = LoopDetector(said)
    passed = "".join(loop.feed(text[at : at + size]) for at in range(0, len(text), size))
    return (passed, True) if loop.is_looping else (passed + loop.release(), False)


@pytest.mark.parametrize("size", [1, 4, 10_000])
@pytest.mark.parametrize(
    "copy",
    [
        SENTENCE,
        "I see. Let me check. One moment, please. ",
        "and then the other one ",
        "Sorry. ",
        "\u8bf7\u7a0d\u7b49\uff0c\u6211\u6765\u67e5\u4e00\u4e0b\u3002",
        "कृपया प्रतीक्षा करें। ",
    ],
)
def test_a_loop_is_broken_off_after_three_copies(copy, size):
    assert run("Hello. " + copy * 40, size) == ("Hello. " + copy * 3, True)


@pytest.mark.parametrize("size", [1, 4, 10_000])
@pytest.mark.parametrize(
    "text",
    [
        SENTENCE * 15,
        SENTENCE * 200 + "Well done.",
        "Breathe in, and breathe out. " * 10 + "Well done.",
        "Around the world, around the world\n" * 4,
        "Relax. " + '<break time="3s"/> ' * 20 + "Now open your eyes.",
        "[" + '{"status": "available"}, ' * 24 + "]",
        "No, no, no. No. No. No. " + "Ha " * 12,
        "The card is " + "0 " * 32 + "and the code is " + "zero " * 32,
        "1 2 " * 20,
        "".join(f"On day {day} we open at nine and close at five. " for day in range(20)),
    ],
)
def test_a_repeat_that_may_be_meant_passes_whole(text, size):
    assert run(text, size) == (text, False)


def test_three_copies_do_not_wait():
    assert LoopDetector().feed(SENTENCE * 3) == SENTENCE * 3


def test_endless_digits_are_a_loop_too():
    assert run("0 " * 1000, 4)[1]


def test_a_long_passage_full_of_common_words_is_a_loop_too():
    passage = "Take " + "".join(f"the cat{n} and " for n in range(12)) + "the dog. "
    assert run(passage * 40, 4) == (passage * 3, True)


def test_endless_tags_are_broken_off_between_two_of_them():
    assert run("<break/>" * 200, 4) == ("<break/>" * 3, True)


def test_copies_that_another_model_said_count():
    assert run(SENTENCE * 40, 4, said=SENTENCE * 3) == ("", True)
    assert run("It is done.", 4, said=SENTENCE * 3) == ("It is done.", False)
