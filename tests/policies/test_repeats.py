import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.surplus import seeds
from voice_supervisor_policies.continuation_joiner import ContinuationJoiner
from voice_supervisor_policies.cut_reply import quote_last_words
from voice_supervisor_policies.text import length_that_fits
from voice_supervisor_policies.transcript_overlap import drop_heard


def joined(said, new, size=3):
    join = ContinuationJoiner(said)
    fed = "".join(join.feed(new[n : n + size]) for n in range(0, len(new), size))
    return said + fed + join.finish()


@pytest.mark.parametrize(
    ("said", "new", "whole"),
    [
        ("We open at", "nine.", "We open at nine."),
        ("We open at", "...nine.", "We open at nine."),
        ("We open at", "we OPEN, at nine.", "We open at nine."),
        ("We open at", "open at nine.", "We open at nine."),
        ("We open", ", I think.", "We open, I think."),
        ("We are op", "We are open now.", "We are open now."),
        ("It costs", "It costs $5.", "It costs $5."),
        ("It costs $", "It costs $5.", "It costs $5."),
        ("Hello there. ", "Hello there! How are you?", "Hello there. How are you?"),
        ("Hello there.", "Hello there.", "Hello there."),
        ("Hi. We open at", "Hi! The doors open late.", "Hi. We open at The doors open late."),
        ("A table for two. ", "Two seats are free.", "A table for two. Two seats are free."),
        ("Yes. ", "Yesterday too.", "Yes. Yesterday too."),
        ("Move it to", "tomorrow.", "Move it to tomorrow."),
        ("今天天气", "今天天气很好。", "今天天气很好。"),
        ("今天", "天气很好。", "今天天气很好。"),
        ("Die Straße", "DIE STRASSE ist zu.", "Die Straße ist zu."),
    ],
)
def test_joins(said, new, whole):
    assert joined(said, new) == whole


@pytest.mark.parametrize(
    ("said", "quoted"),
    [
        ("On Mondays we open late at ", "open late at"),
        ("Your account is 4 0 0 0 0 0 0 0 0 0 0", "is 4 0 0 0 0 0 0 0 0 0 0"),
        ("The code is four two four two", "is four two four two"),
        ("And then go left now go left now", "then go left now go left now"),
        ("From here it is about 3.", "it is about 3."),
        ("We open  late\nat", "open  late\nat"),
        ("好的。您的账户号码是四零零零", "的账户号码是四零零零"),
        ("It is " + "0" * 500, "0" * 120),
        ("It is" + " 0" * 500, " ".join("0" * 120)),
        ("We open at nine. ", ""),
        ("", ""),
    ],
    ids=lambda text: text[:20],
)
def test_the_quote_begins_before_any_run(said, quoted):
    assert quote_last_words(said) == quoted


@pytest.mark.parametrize(
    ("said", "new", "whole"),
    [
        ("It is 4 0 0", "0 0 7.", "It is 4 0 0 0 0 7."),
        ("It is 4", "0 0 7.", "It is 4 0 0 7."),
        ("It is 4 2", "4 2.", "It is 4 2 4 2."),
        ("It is four two", "four two.", "It is four two four two."),
        ("It is 4000", "0007.", "It is 40000007."),
        ("It is 3.", "5 miles.", "It is 3.5 miles."),
        ("It is 12", " 12.", "It is 12 12."),
        ("It is very", "very good.", "It is very very good."),
        ("No", "no no.", "No no no."),
        ("Well. No", ", no.", "Well. No, no."),
        ("Well. No no", "No no no.", "Well. No no no."),
        ("So then bye now", "bye now bye now.", "So then bye now bye now bye now."),
        ("She said no very no no", "very no no.", "She said no very no no very no no."),
        ("It is in the", "theatre.", "It is in the theatre."),
        ("You can do it if", "you can.", "You can do it if you can."),
        ("4 0 0 1", "4 0 0.", "4 0 0 1 4 0 0."),
        ("Got it. 4 1 5", "4 1 5 9.", "Got it. 4 1 5 9."),
        ("Got it. 0 0 0", "0 0 0 7.", "Got it. 0 0 0 0 0 0 7."),
        ("Turn left here now. Turn left here", "Turn left here now.", "Turn left here now. " * 2),
        ("好。谢", "谢。", "好。谢谢。"),
        ("It isn'", "t.", "It isn't."),
    ],
)
@pytest.mark.parametrize("size", [1, 99])
def test_the_texts_own_repeats_are_kept(said, new, whole, size):
    assert joined(said, new, size) == whole.rstrip()


RUNS = [
    ("Your account is ", " ", ["0", "4", "2"]),
    ("Your account is ", ", ", ["0", "4"]),
    ("Your account is ", "", ["0", "4", "2"]),
    ("Your account is ", " ", ["zero", "four", "two"]),
    ("Then she said ", " ", ["no", "very"]),
    ("您的号码是", "", ["零", "四", "二"]),
    ("เขาบอกว่า", "", ["มาก"]),
]


@pytest.mark.parametrize("seed", seeds(1, 4))
@pytest.mark.parametrize(("opening", "gap", "words"), RUNS)
def test_any_cut_in_a_run_is_mended_by_any_kind_of_model(opening, gap, words, seed):
    rng = random.Random(seed)
    for _ in range(3):
        # Plain words that come only twice, or fill the quote, look like a model that steps back.
        longest, fewest = (2, 3) if "no" in words else (3, 2)
        group = rng.choices(words, k=rng.randint(1, longest))
        run = rng.choices(words, k=rng.randint(0, 2)) + group * rng.randint(fewest, 5)
        sentence = opening + gap.join(run) + "."
        text = rng.choice(["", "Thank you. "]) + sentence
        for cut in range(len(text) - len(sentence) + len(opening), len(text)):
            said = text[:cut]
            size = rng.randint(1, 9)
            obedient = quote_last_words(said) + text[len(said.rstrip()) :]
            for new in (obedient, text, sentence):
                assert joined(said, new, size) == text, (said, new)
            # Going straight on, a model gives no sure sign of whether it is inside a word.
            for new in (text[cut:], text[cut:].lstrip()):
                assert joined(said, new, size).replace(" ", "") == text.replace(" ", ""), said


def test_an_obedient_model_mends_a_run_that_is_longer_than_the_quote():
    said = "It is" + " 0" * 200
    rest = " 0" * 50 + " 7."
    assert joined(said, quote_last_words(said) + rest) == said + rest


def test_text_is_passed_on_once_it_cannot_be_a_repeat():
    join = ContinuationJoiner("We open at")
    assert [join.feed(text) for text in ("We open", " at nine", ".")] == ["", " nine", "."]
    assert join.finish() == ""


TEXTS = ["It is 3.5 miles, isn't it? Go left. Then go left again!", "今天天气很好。我们走吧。"]


@given(st.sampled_from(TEXTS), st.integers(0, 60), st.integers(1, 9))
def test_a_restart_from_any_character_leaves_the_text_whole(text, cut, size):
    assert joined(text[:cut], text, size) == text


@pytest.mark.parametrize(
    ("heard", "transcript", "left"),
    [
        ("book a table", "Book a table, for two", ("", "for two")),
        ("book a cable for", "book a table for two", ("", "two")),
        ("book a table", "book a", (" table", "")),
        ("book a table", "something else", ("", "something else")),
        ("book a table", "book a big table for two", ("", "for two")),
        ("well " * 20 + "book a table", "book a table for two", ("", "for two")),
        ("call five five five one two about it", "call 55512 about it now", ("", "now")),
        ("4 0 0 0", "4 oh 0 0 0 0 7", ("", "0 0 7")),
        ("4 0 0", "uh 4 0 0 0 0 7", ("", "0 0 7")),
        ("is 0 0", "0 0 0 0 7", ("", "0 0 7")),
        ("for 2 4 2", "4 2 4 2 4 2", ("", "4 2")),
        ("4 0 0 0 0", "4 0 0", (" 0 0", "")),
    ],
)
def test_words_that_another_recogniser_heard_are_dropped(heard, transcript, left):
    assert drop_heard(heard, transcript) == left


@pytest.mark.parametrize(
    "text", ["4 0 0 0 0 7", "0 0 0 0", "4 2 4 2 4 2", "no no no", "四 零 零 零"]
)
def test_a_transcript_keeps_the_rest_of_a_run(text):
    words = text.split()
    for cut in range(len(words) + 1):
        assert drop_heard(" ".join(words[:cut]), text) == ("", " ".join(words[cut:]))


@given(st.text("ab ,.字", min_size=1), st.integers(1, 30))
def test_fitting_always_makes_progress_within_the_limit(text, limit):
    end = length_that_fits(text, limit)
    assert end > 0 and len(text[:end].rstrip()) <= limit
