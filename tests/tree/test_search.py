"""The index against the ranking rules written out plainly."""

import json
import re
import tempfile
from pathlib import Path
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st
from twisted.internet.task import Clock

from tests.support.tree import ADMIN, Parts, Tools, key_with, tool
from xwbridge.access.scopes import Scope
from xwbridge.tree.search import SearchOptions, index

WORDS = st.sampled_from(["ab", "abc", "Bc", "a", "a_b", "c-ab", "%", "文档", "文", "订单文档", "档a", "é"])
PATHS = st.lists(st.sampled_from(["ab", "ab-c", "c", "文档"]), min_size=1, max_size=2).map("/".join)
TOOLS = st.dictionaries(
    WORDS.map(str.lower),
    st.tuples(st.lists(WORDS, max_size=3).map(" ".join), st.sampled_from([None, "read", "write"])),
    max_size=6,
)
ROUNDS = st.lists(st.dictionaries(PATHS, TOOLS, min_size=1, max_size=5), min_size=1, max_size=3)
OPTIONS = st.fixed_dictionaries(
    {"limit": st.integers(1, 5)},
    optional={"path_prefix": PATHS, "effects": st.just(("read", "unknown")), "min_coverage": st.just(0.5)},
)


def term_score(term, name, path, description):
    characters = re.findall("[\u4e00-\u9fff]", term)
    pairs = [a + b for a, b in zip(term, term[1:], strict=False) if a in characters and b in characters]  # noqa: RUF007
    fields = {10: name, 5: "" if re.fullmatch("[a-z0-9]{1,2}", term) else path, 3: description.lower()}
    tiers = {4: [term], 2: pairs, 1: characters}
    scores = [
        t * w for t, pieces in tiers.items() for w, text in fields.items() if any(p in text for p in pieces)
    ]
    return max(scores, default=0)


def expected(nodes, terms, key, path_prefix="", effects=None, min_coverage=0, limit=0):
    ranked = []
    for path, tools in nodes.items():
        for name, (description, effect) in tools.items():
            scores = [term_score(term, name, path, description) for term in terms]
            matched = sum(map(bool, scores))
            allowed = key.may("call", path) and key.may("call", f"{path}/{name}")
            wanted = f"{path}/".startswith(path_prefix and f"{path_prefix}/") and (
                not effects or effect != "write"
            )
            if matched and matched / len(terms) >= min_coverage and allowed and wanted:
                ranked.append((-matched, -sum(scores), path, name))
    return [(-matched, path, name) for matched, _, path, name in sorted(ranked)]


def all_pages(parts, key, query, options):
    found, cursor = [], None
    while True:
        page = parts.finish(parts.search.run(key, query, SearchOptions(cursor=cursor, **options)))
        hits = [json.loads(bytes(item)) for item in page.items]
        assert len(hits) <= options["limit"]
        assert len({hit["relevance"]["coverage"] for hit in hits}) == (1 if hits or cursor else 0)
        found += [(hit["relevance"]["matchedTermCount"], hit["path"], hit["tool"]["name"]) for hit in hits]
        if not (cursor := page.cursor):
            return found


@settings(max_examples=60)
@given(ROUNDS, st.lists(WORDS | st.just("单文"), min_size=1, max_size=4), PATHS, OPTIONS)
def test_pages_hold_exactly_the_ranked_tools_that_the_key_may_call(rounds, words, denied, options):
    key = key_with(Scope("**", ("read", "call")), Scope(denied, ("call",), "deny"))
    with tempfile.TemporaryDirectory() as directory, patch.object(index, "SHARD_TOOLS", 8):
        parts, nodes = Parts(Clock(), Path(directory)), {}
        for changes in rounds:
            nodes |= changes
            for path, tools in changes.items():
                parts.mount(
                    path, Tools([tool(n, text, effect=effect) for n, (text, effect) in tools.items()])
                )
                if not tools and not parts.registry.children(path):
                    parts.finish(parts.registrar.delete(ADMIN, path))
            terms = {word.lower() for word in words}
            assert all_pages(parts, key, " ".join(words), options) == expected(nodes, terms, key, **options)
        parts.database.close()
