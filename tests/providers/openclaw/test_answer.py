import pytest
from hypothesis import given
from hypothesis import strategies as st

from xwbridge.providers.openclaw.answer import Answer


def shown_after(texts, before=""):
    answer = Answer(before)
    return before + "".join(map(answer.advance, texts))


@given(st.text("ab \n"), st.lists(st.integers(0, 40)))
def test_beginnings_of_one_text_in_any_order_show_it_once(text, lengths):
    assert shown_after([*(text[:length] for length in lengths), text]) == text


@pytest.mark.parametrize(
    ("texts", "shown"),
    [
        (["draft", "", "final", "final words"], "draft\n\nfinal words"),
        (["It is fourteen", "It is forty", "It is forty-two"], "It is fourteen\n\nforty-two"),
        (["One.\n\nTwo", "Two and three"], "One.\n\nTwo and three"),
    ],
)
def test_a_rewrite_adds_only_what_is_new(texts, shown):
    assert shown_after(texts) == shown


def test_after_a_restart_the_text_since_a_rewrite_is_not_repeated():
    assert shown_after(["fin", "final words"], before="draft\n\nfinal") == "draft\n\nfinal words"
