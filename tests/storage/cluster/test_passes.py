from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from xwbridge.storage.cluster.leases import Member
from xwbridge.storage.cluster.passes import holder, issue


def test_a_pass_opens_only_its_target_and_only_while_its_issuer_is_a_member():
    key, other_key = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
    members = {"a": Member("a", "", key.public_key().public_bytes_raw())}
    assert holder(issue(key, "a", "b"), members, "b") == "a"
    assert holder(issue(key, "a", "b"), {}, "b") is None
    for wrong in (issue(key, "a", "c"), issue(other_key, "a", "b"), "a", "a.zz", ""):
        assert holder(wrong, members, "b") is None
