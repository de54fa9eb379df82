"""Which provider gets a task."""

import re
from collections.abc import Sequence
from typing import Literal

from xwbridge.agents.provider import Provider

Target = Literal["agent", "gateway"]

#: A task's nature shows in its opening; the rest is often pasted material.
_SCANNED_CHARACTERS = 2000

_ON_FILES = re.compile(
    r"\b(?:pptx?|powerpoint|slides?|slide deck|docx?|xlsx?|excel|spreadsheets?|csv|pdfs?|resize|crop"
    r"|code|codebase|repo|repository|function|bug|refactor|files?|directory|folder)\b"
    r"|幻灯片|演示文稿|文档|表格|电子表|图片|裁剪|代码|仓库|函数|文件|目录",
    re.IGNORECASE | re.ASCII,
)
_ONLINE = re.compile(
    r"\b(?:browser|browse|search|google|online|internet|websites?|web ?pages?"
    r"|news|weather|subtitles?|scrape)\b"
    r"|浏览器|搜索|搜一下|联网|上网|网页|网站|新闻|资讯|天气|字幕|抓取",
    re.IGNORECASE | re.ASCII,
)


class Unroutable(Exception):
    """The text says why, and what there is instead."""


def target_for(words: str) -> Target:
    """Online work suits the gateway, which has a browser. Work on files, and the rest, suits an agent."""
    opening = words[:_SCANNED_CHARACTERS]
    return "gateway" if _ONLINE.search(opening) and not _ON_FILES.search(opening) else "agent"


def named(providers: Sequence[Provider], provider_id: str) -> Provider:
    for provider in providers:
        if provider.id == provider_id:
            return provider
    raise Unroutable(f"There is no provider {provider_id[:100]!r}. {_on_offer(providers)}")


def best_of(providers: Sequence[Provider], target: Target, *, or_other: bool) -> Provider:
    """The first that is ready, or else the first, whose failure will then say what is wrong.

    With `or_other`, one of the other kind will do if it is ready, or if it is all there is.
    """
    candidates = [provider for provider in providers if or_other or provider.target == target]
    if not candidates:
        raise Unroutable(f"No {target} is set up. {_on_offer(providers)}")
    return min(candidates, key=lambda provider: (bool(provider.problem), provider.target != target))


def _on_offer(providers: Sequence[Provider]) -> str:
    if providers:
        return f"This key may use: {', '.join(provider.id for provider in providers)}."
    return "Install an agent on the bridge's machine, or use a key that may call one."
