from tests.support.htbp import allow, deny, error_of, ok


def test_a_key_learns_its_own_rights_whether_or_not_a_node_exists(admin):
    scopes = allow("tools/**"), deny("tools/秘密", "call"), deny("**", "admin")
    client = admin.mint(*scopes, owner="user:ann")
    assert ok(client.get("api/key?path=Tools/Mail&path=tools/%E7%A7%98%E5%AF%86&path=system/sk")) == {
        "id": client.key_id,
        "owner": "user:ann",
        "somewhere": ["read", "call"],
        "may": {"Tools/Mail": ["read", "call"], "tools/秘密": ["read"], "system/sk": []},
    }


def test_bad_questions_are_refused(admin):
    assert admin.daemon.http("GET", "/api/key", key=None).status == 401
    for query in ("path=a/../b", "&".join(["path=a"] * 33)):
        assert error_of(admin.get(f"api/key?{query}")) == (400, "invalid_argument")
