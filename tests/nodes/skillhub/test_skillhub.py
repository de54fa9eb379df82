import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.files import LOCAL, OWN_BUCKET, S3, in_every_place
from tests.support.htbp import error_of
from tests.support.s3 import BUCKET
from xwbridge.nodes.skillhub.front_matter import FrontMatter, read_front_matter

once = pytest.mark.parametrize("place", [LOCAL], indirect=True)


def pytest_generate_tests(metafunc):
    in_every_place(metafunc, LOCAL, S3, OWN_BUCKET)


def document(name, description="Does things"):
    return f"---\nname: {name}\ndescription: {description}\n---\n# Steps\n"


class Hub:
    def __init__(self, place):
        self.client, self.path = place.admin, place.mount("skillhub")

    def call(self, verb, **arguments):
        return self.client.call(f"{self.path}/{verb}", **arguments)

    def post(self, verb, **arguments):
        return self.client.post(f"{self.path}/{verb}", arguments)

    def publish(self, text, others=None, **arguments):
        files = {"SKILL.md": text, **(others or {})}
        return self.call("publish", files=[{"path": p, "content": c} for p, c in files.items()], **arguments)

    def ids(self, verb, limit, **arguments):
        found, options = [], {"limit": limit}
        while "cursor" in (page := self.call(verb, opts=options, **arguments)):
            assert len(page["items"]) == limit
            found, options["cursor"] = found + page["items"], page["cursor"]
        return [item["id"] for item in found + page["items"]]


@pytest.fixture
def hub(place):
    return Hub(place)


def test_a_skill_saved_on_windows_is_published_and_read_back(hub):
    text = "\ufeff---\nname: PDF  Tools!\ndescription: >\n  Fills\n  forms\nversion: 1.10\n---\nBody\n"
    text = text.replace("\n", "\r\n")
    summary = {"id": "pdf-tools", "name": "PDF  Tools!", "description": "Fills forms"}
    assert hub.publish(text, {"scripts/fill.py": "print()"}) == summary | {"fileCount": 2}
    skill = hub.call("get", id="pdf-tools")
    summary |= {"version": "1.10", "updatedAt": skill["updatedAt"]}
    assert skill == summary | {"content": text, "files": skill["files"]}
    assert hub.call("list") == {"items": [summary]}
    script = next(file for file in skill["files"] if file["path"] == "scripts/fill.py")
    assert (script["contentType"], script["size"], len(skill["files"])) == ("text/x-python", 7, 2)
    assert hub.call("get", id="pdf-tools", file="scripts/fill.py") == script | {"content": "print()"}


def test_publishing_again_replaces_the_skill_and_no_other(hub):
    hub.publish(document("a"), {"old.txt": "1"})
    hub.publish(document("a-b"), {"kept.txt": "1"})
    assert hub.call("list")["items"][0]["description"] == "Does things"
    hub.publish(document("a", "Newer"), {"new.txt": "2"})
    assert sorted(file["path"] for file in hub.call("get", id="a")["files"]) == ["SKILL.md", "new.txt"]
    assert [item["id"] for item in hub.call("search", query="NEWER")["items"]] == ["a"]
    assert hub.call("remove", id="a") is None
    assert error_of(hub.post("remove", id="a")) == error_of(hub.post("get", id="a")) == (404, "not_found")
    assert hub.ids("list", 50) == ["a-b"]
    assert hub.call("get", id="a-b", file="kept.txt")["content"] == "1"


@pytest.mark.parametrize("limit", [1, 2])
def test_lists_and_searches_come_in_pages(hub, limit):
    for name in "abcde":
        hub.publish(document(f"n{name}", "vowel" if name in "ae" else "other"))
    assert hub.ids("list", limit) == ["na", "nb", "nc", "nd", "ne"]
    assert hub.ids("search", limit, query="Vowel") == ["na", "ne"]


def test_a_large_file_comes_by_link(place, hub):
    hub.publish(document("big"), {"data.txt": "x" * (2**20 + 1)})
    link = hub.call("get", id="big", file="data.txt")["content"]["$ref"]
    assert place.fetch(link).body == b"x" * (2**20 + 1)


@once
def test_names_in_other_scripts_keep_apart(hub):
    assert [hub.publish(document(name))["id"] for name in ("数据 v2", "报告 v2")] == ["数据-v2", "报告-v2"]


@once
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"skill.md": document("a")}, "letter case"),
        ({"SKILL.md": "# No front matter"}, "must begin with front matter"),
        ({"SKILL.md": "---\nname: a\n"}, "no closing"),
        ({"SKILL.md": "---\nname: a\n---\n"}, "`description`"),
        ({"SKILL.md": "---\nname: a\ndescription: 'open\n---\n"}, "not YAML at line"),
        ({"SKILL.md": document("!!!x '?'")}, "give `id`"),
        ({"SKILL.md": document("a"), "../b/SKILL.md": ""}, "`..`"),
        ({"SKILL.md": document("a"), "./SKILL.md": ""}, "same path"),
    ],
)
def test_a_bad_skill_is_refused_with_the_cause_and_changes_nothing(hub, files, cause):
    hub.publish(document("a"), {"kept.txt": "1"})
    reply = hub.post("publish", files=[{"path": path, "content": text} for path, text in files.items()])
    assert error_of(reply) == (400, "invalid_argument")
    assert cause in reply.json["message"]
    assert len(hub.call("get", id="a")["files"]) == 2


@once
@pytest.mark.parametrize("id", ["", ".", "..", "a/b"])
def test_an_id_is_one_segment(hub, id):
    assert error_of(hub.post("remove", id=id)) == (400, "invalid_argument")


@pytest.mark.parametrize("place", [OWN_BUCKET], indirect=True)
def test_skills_that_another_program_put_in_the_bucket_are_listed(place, hub):
    for key, text in {
        "good/SKILL.md": document("Good"),
        "bare/SKILL.md": "Hi",
        "no/a": "",
        "top": "",
    }.items():
        place.s3.request("PUT", f"{BUCKET}/{hub.path}/{key}", text.encode())
    assert [(item["id"], item["name"]) for item in hub.call("list")["items"]] == [
        ("bare", "bare"),
        ("good", "Good"),
    ]


@pytest.mark.parametrize(
    ("text", "description"),
    [
        ("\n\n--- \nName: a\nDescription: b \n---\t\n", "b"),
        ("---\rname: a\rdescription: |\r  one\r  two\r...\r", "one\ntwo"),
        ("---\nname: a\ndescription: >-\n  Use when: x\n  --- or y\n---", "Use when: x --- or y"),
        ("---\nname: a\ndescription: Use when: asked\n  for PDFs\n---\n", "Use when: asked for PDFs"),
        ("---\nname:\u00a0a\ndescription:\u00a0>\n\u00a0\u00a0b\n---\n", "b"),
        ("---\nname: a\ndescription: `git` helper\n---\n", "`git` helper"),
        ("---\nname: 'a'\ndescription: no\ntools: [Read]\n---\n---\n", "no"),
        ('---\nname: a\ndescription: "\\ud83d\\ude00"\n---\n', "😀"),
    ],
)
def test_front_matter_as_people_write_it(text, description):
    assert read_front_matter(text) == FrontMatter("a", description)


def test_a_version_may_be_under_metadata():
    assert read_front_matter("---\nmetadata:\n  version: 2.0\n---\n").version == "2.0"


@pytest.mark.parametrize(("piece", "cause"), [("{", "brackets"), ("- ", "nesting"), ("x" * 20, "limit")])
def test_outsize_front_matter_is_refused(piece, cause):
    with pytest.raises(ValueError, match=cause):
        read_front_matter(f"---\n{piece * 2000}\n---\n")


PIECES = [
    "name: ",
    "description: ",
    "\n",
    "  ",
    "- ",
    "a",
    ": ",
    '"',
    "\\U",
    "ffffffff",
    "&x ",
    "*x",
    "{",
    "\0",
    "? ",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_line_endings_and_a_bom_never_change_the_outcome(block):
    def outcome(text):
        try:
            return read_front_matter(text)
        except ValueError as error:
            return str(error)

    clean = f"---\n{block}\n---\n"
    assert outcome("\ufeff" + clean.replace("\n", "\r\n")) == outcome(clean)


@given(
    st.text(st.characters(codec="utf-8")), st.sampled_from([None, "'", '"', "|", ">"]), st.integers(20, 90)
)
def test_any_description_is_read_as_yaml_wrote_it(description, style, width):
    block = yaml.safe_dump({"description": description, "name": "a"}, default_style=style, width=width)
    found = read_front_matter(f"---\n{block}---\nname: b")
    assert (found.name, found.description) == ("a", description.strip())
