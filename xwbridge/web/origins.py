"""Which web pages may call the daemon from a browser."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

_DEFAULT = (
    "https://xworkmate.svc.plus",
    *(f"{scheme}://{host}:*" for scheme in ("http", "https") for host in ("localhost", "127.0.0.1", "[::1]")),
)

#: Anyone can point a name of theirs at us (DNS rebinding), but not past TLS, and an address is no name.
_NOT_REBOUND = re.compile(r"https://.+|http://(\d+(\.\d+){3}|\[[\da-f:.]+\])(:\d+)?", re.IGNORECASE)


class Origins:
    """A trailing `:*` stands for any port."""

    def __init__(self, allowed: Sequence[str] | None, public_url: str) -> None:
        self._admits_own = allowed is None
        origins = list(_DEFAULT if allowed is None else allowed)
        if public_url and self._admits_own:
            origins.append("{0.scheme}://{0.netloc}".format(urlsplit(public_url)))
        self._pattern = re.compile("|".join(map(_pattern, origins)) or "(?!)", re.IGNORECASE)

    def admit(self, origin: str, own: str) -> bool:
        """`own` is the origin that the request was sent to, in its own words."""
        if self._pattern.fullmatch(origin):
            return True
        return self._admits_own and origin.lower() == own.lower() and bool(_NOT_REBOUND.fullmatch(origin))


def _pattern(origin: str) -> str:
    origin = origin.strip().rstrip("/")
    if origin.endswith(":*"):
        return re.escape(origin[:-2]) + r"(?::\d+)?"
    # A browser leaves the default port out.
    return re.escape(origin.removesuffix(":443" if origin.startswith("https") else ":80"))
