import re

from hypothesis import given
from hypothesis import strategies as st

from xwbridge.tree.mcp import names

# Few and awkward pieces, so that different paths often look alike.
pieces = st.sampled_from(["a", "b", "_", "__", "-", ".", "tb_", "文", "x" * 20, "abcdefghijklmnop"])
segments = st.lists(pieces, min_size=1, max_size=3).map("".join)
nodes = st.lists(segments, min_size=1, max_size=2).map("/".join)


@given(st.lists(st.tuples(nodes, segments), min_size=10, max_size=20), st.sampled_from(["", "r"]))
def test_names_are_short_safe_distinct_and_lead_back_to_their_node(commands, root):
    commands = {(f"r/{node}", name) for node, name in commands} | {("r", name) for _, name in commands}
    named = {names.name_of(*command, root): command for command in commands}
    assert len(named) == len(commands)
    for name, (node, command) in named.items():
        assert re.fullmatch(r"[a-z0-9_-]{1,48}", name)
        assert names.tag_in(name) == names.node_tag(node) or names.path_of(name, root) == f"{node}/{command}"


def test_no_tool_takes_the_name_of_a_control_tool():
    assert names.name_of("mail", "tb_help", "mail") != "tb_help"


def test_clients_may_store_names():
    assert names.name_of("tools/mail", "send_draft") == "tools__mail__send_draft"
    assert names.name_of("tools/mail", "drafts.send") == "tools_mail_drafts_send_y4mrbs2rbg6rjhuj"
