"""Which web pages may call the daemon from a browser."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

_DEFAULT = (
    "https://xworkmate.svc.plus",
    *(f"{scheme}://{host}:*" for scheme in ("http", "https") for host in ("localhost", "127.0.0.1", "[::1]")),
)


class Origins:
    """A trailing `:*` stands for any port."""

    def __init__(self, allowed: Sequence[str] | None, public_url: str) -> None:
        self._admits_own = allowed is None
        origins = list(_DEFAULT if allowed is None else allowed)
        if public_url and self._admits_own:
            origins.append("{0.scheme}://{0.netloc}".format(urlsplit(public_url)))
        self._pattern = re.compile("|".join(map(_pattern, origins)) or "(?!)", re.IGNORECASE)

    def admit(self, origin: str, own: str) -> bool:
        return bool(self._pattern.fullmatch(origin)) or (self._admits_own and origin.lower() == own.lower())


def _pattern(origin: str) -> str:
    origin = origin.strip().rstrip("/")
    if origin.endswith(":*"):
        return re.escape(origin[:-2]) + r"(?::\d+)?"
    # A browser leaves the default port out.
    return re.escape(origin.removesuffix(":443" if origin.startswith("https") else ":80"))
