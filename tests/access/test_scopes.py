import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xwbridge.access.scopes import ACTIONS, Scope, Scopes

NAMES = st.sampled_from(["a", "b", "ab", "a.", "a*"])
PATHS = st.lists(NAMES, max_size=5)
PATTERNS = st.lists(NAMES | st.sampled_from(["*", "**", "**", "A"]), max_size=5).map("/".join)
SCOPES = st.builds(
    Scope,
    PATTERNS,
    st.lists(st.sampled_from(ACTIONS[:2])).map(tuple),
    st.sampled_from([None, "allow", "deny"]),
)


def matches(pattern, path):
    if not pattern:
        return not path
    if pattern[0] == "**":
        return any(matches(pattern[1:], path[skip:]) for skip in range(len(path) + 1))
    return bool(path) and pattern[0] in ("*", path[0]) and matches(pattern[1:], path[1:])


@settings(max_examples=600)
@given(st.lists(SCOPES, max_size=4), st.lists(PATHS, min_size=1, max_size=6))
def test_a_path_is_allowed_when_an_allow_matches_and_no_deny_does(scopes, paths):
    compiled = Scopes(scopes)
    for path in paths:
        relevant = [scope for scope in scopes if "read" in scope.actions]
        effects = [
            s.effect for s in relevant if matches(s.pattern.lower().split("/") if s.pattern else [], path)
        ]
        assert compiled.allow("read", "/".join(path)) == (bool(effects) and "deny" not in effects)
        assert compiled.deny("read", "/".join(path)) == ("deny" in effects)


@pytest.mark.parametrize(
    ("pattern", "path", "allowed"),
    [
        ("docs/**", "docs", True),
        ("docs/**", "docsy", False),
        ("docs/*", "docs", False),
        ("docs/*", "docs/a/b", False),
        ("do*", "docs", False),
        (" /Docs/A/ ", "docs/a", True),
        ("**", "", True),
        ("/".join(["**"] * 65), "a", False),
    ],
)
def test_patterns(pattern, path, allowed):
    assert Scopes([Scope(pattern, ("read",))]).allow("read", path) == allowed


def test_no_action_implies_another():
    scopes = Scopes([Scope("**", ("admin",))])
    assert [action for action in ACTIONS if scopes.allow(action, "a")] == ["admin"]


def test_many_wildcards_do_not_backtrack_for_ever():
    scopes = Scopes([Scope("**/a/" * 31 + "b", ("read",))])
    assert not scopes.allow("read", "/".join("a" * 60))
