"""Signature Version 4. The only module that imports botocore, and it takes just the signer:
no session is made, so no credentials are ever looked for in the environment, a file or the network.
"""

from collections.abc import Mapping
from urllib.parse import urlsplit

from botocore.auth import UNSIGNED_PAYLOAD, S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials


class _Signer(S3SigV4Auth):
    def payload(self, request: AWSRequest) -> str:
        return UNSIGNED_PAYLOAD  # Hashing the body would mean reading a large file twice.


def sign(
    method: str, url: str, headers: Mapping[str, str], region: str, key_id: str, secret: str
) -> dict[str, str]:
    """`headers`, with those that authenticate the request."""
    # Left to itself, botocore would sign the host in lower case, and Twisted send it as it was typed.
    parts = urlsplit(url)
    host = parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")
    request = AWSRequest(method, url, {**headers, "Host": host})
    _Signer(Credentials(key_id, secret), "s3", region).add_auth(request)
    return dict(request.headers.items())
