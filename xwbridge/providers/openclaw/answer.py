"""The gateway sends the whole text so far, and may rewrite it. Our clients can only append."""

import re

_BREAK = "\n\n"
_PARAGRAPHS_SEARCHED = 200
_WORD = re.compile(r"\S*\s")


class Answer:
    def __init__(self, shown: str = "") -> None:
        self._shown = shown

    def advance(self, text: str) -> str:
        """What to append, now that the gateway's text is this. What was shown is not repeated."""
        shown = self._shown
        if shown.startswith(text):
            return ""
        if text.startswith(shown):
            self._shown = text
            return text[len(shown) :]
        # After a restart, `shown` may begin with text that the gateway has since dropped.
        paragraphs = shown.rsplit(_BREAK, _PARAGRAPHS_SEARCHED)
        start = 0
        for paragraph in paragraphs[:-1]:
            start += len(paragraph) + len(_BREAK)
            if shown.startswith(text, start):
                return ""
            if start < len(shown) and text.startswith(shown[start:]):
                self._shown = text
                return text[len(shown) - start :]
        self._shown = text
        return _BREAK + text[_whole_words_in_common(shown, text) :]


def _whole_words_in_common(one: str, other: str) -> int:
    """The length of what both begin with."""
    end = 0
    while (word := _WORD.match(one, end)) and other.startswith(word[0], end):
        end = word.end()
    return end
