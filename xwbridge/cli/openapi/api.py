"""A whole document as one node: its server, its credential, and a tool for each operation that fits."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import urljoin

import msgspec
from msgspec.structs import replace

from xwbridge.cli.openapi.document import Document, Unusable
from xwbridge.cli.openapi.operations import Credential, Operation, Server, read, tool_for
from xwbridge.wire.shapes import Shape

MAX_OPERATIONS = 5000
#: Of the 4 MiB that a node may have.
SCHEMA_BYTES = 3 << 20
SCHEMA_BYTES_PER_TOOL = 32 << 10

_METHODS = ("get", "post", "put", "patch", "delete", "head", "options", "trace", "query")


class _Scheme(Shape, frozen=True):
    type: str
    scheme: str = ""
    name: str = ""
    place: str = msgspec.field(name="in", default="")


class _Route(NamedTuple):
    method: str
    path: str
    name: str
    operation: Operation

    def __str__(self) -> str:
        return f"{self.method} {self.path}"


class Api:
    """Raises `Unusable` only for what is wrong with the whole."""

    def __init__(self, document: Document, only: Sequence[str]) -> None:
        self._document, root = document, document.root
        info = root.get("info")
        self.title = str(info.get("title") or "").strip() if isinstance(info, dict) else ""
        #: By operation: why it was not mounted, and what was left out of one that was.
        self.skipped: dict[str, str] = {}
        self.omissions: dict[str, list[str]] = {}
        self._routes = [route for route in self._named(self._find_routes()) if _is_chosen(route, only)]
        if len(self._routes) > MAX_OPERATIONS:
            raise Unusable(f"it has over {MAX_OPERATIONS:,} operations; choose some with --only")

    @property
    def guarded(self) -> int:
        """How many operations want a credential."""
        return sum(_is_guarded(route) for route in self._routes if str(route) not in self.skipped)

    def endpoint(self, base: str) -> str:
        """`base` is the document's own URL, if it has one."""
        server = self._main_server()
        url = server.url if server else "/"
        for name, variable in server.variables.items() if server else ():
            if "default" in variable:
                url = url.replace(f"{{{name}}}", str(variable["default"]))
        url = urljoin(base, url.strip())
        if "{" in url or not re.match("https?://", url, re.IGNORECASE):
            named = f"its server is `{url:.200}`, which is no whole URL" if server else "it names no server"
            raise Unusable(f"{named}; give one with --endpoint")
        return url.rstrip("/")

    def scheme(self, wanted: str | None) -> tuple[str | None, dict[str, str], str]:
        """A security scheme's name, the config that sends a secret so, and the secret's form."""
        components = self._document.root.get("components")
        declared = components.get("securitySchemes") if isinstance(components, dict) else None
        declared = declared if isinstance(declared, dict) else {}
        uses = Counter(name for route in self._routes for name in _lone_schemes(route))
        if wanted and wanted not in declared:
            raise Unusable(f"it has no security scheme `{wanted}`, only: {', '.join(declared) or 'none'}")
        by_use = [name for name, _ in uses.most_common() if name in declared]
        for name in [wanted] if wanted else [*by_use, *declared]:
            scheme = read(self._document.resolve(declared[name]), _Scheme, f"the security scheme `{name}`")
            if sending := _sending(scheme):
                return name, *sending
            if wanted:
                raise Unusable(f"the security scheme `{name}` cannot be met by sending a secret")
        return None, {}, ""

    def tools(self, scheme: str | None, credential: Credential | None) -> list[dict[str, Any]]:
        tools, server = [], self._main_server()
        room = min(SCHEMA_BYTES_PER_TOOL, SCHEMA_BYTES // max(1, len(self._routes)))
        for route in self._routes:
            operation = route.operation
            try:
                if (own := operation.servers) and (not server or all(s.url != server.url for s in own)):
                    raise Unusable(f"it is on another server, {own[0].url:.200}; mount it apart with --only")
                if scheme and _is_guarded(route) and scheme not in _lone_schemes(route):
                    wants = " or ".join(" with ".join(each) for each in operation.security or ())
                    raise Unusable(f"it wants {wants:.200}, and this node sends {scheme}; see --scheme")
                tool, omissions = tool_for(
                    self._document, route.method, route.path, operation, credential, room
                )
            except Unusable as error:
                self.skipped[str(route)] = str(error)
                continue
            tools.append({"name": route.name, **tool})
            if omissions:
                self.omissions[str(route)] = omissions
        return tools

    def _main_server(self) -> Server | None:
        servers = [route.operation.servers[0] if route.operation.servers else None for route in self._routes]
        counts = Counter(server and server.url for server in servers)
        return max(servers, key=lambda server: counts[server and server.url], default=None)

    def _find_routes(self) -> Iterator[_Route]:
        root = self._document.root
        shared = read({key: root.get(key) for key in ("servers", "security")}, Operation, "its top level")
        for path, given in read(root.get("paths") or {}, dict[str, Any], "`paths`").items():
            if path.startswith("x-"):
                continue
            try:
                item = read(self._document.resolve(given) or {}, dict[str, Any], "it")
                common = read({key: item.get(key) for key in ("servers", "parameters")}, Operation, "it")
            except Unusable as error:
                self.skipped[path] = str(error)
                continue
            for method in (key for key in item if key.lower() in _METHODS):
                try:
                    own = read(item[method] or {}, Operation, "it")
                except Unusable as error:
                    self.skipped[f"{method.upper()} {path}"] = str(error)
                    continue
                operation = replace(
                    own,
                    parameters=(common.parameters or []) + (own.parameters or []),
                    servers=own.servers or common.servers or shared.servers,
                    security=shared.security if own.security is None else own.security,
                )
                name = _slug(str(own.operation_id or "")) or _slug(f"{method} {path}")
                yield _Route(method.upper(), path, name, operation)

    @staticmethod
    def _named(routes: Iterator[_Route]) -> Iterator[_Route]:
        """Before any is chosen or skipped, so that a name does not depend on that."""
        taken: set[str] = set()
        numbers: Counter[str] = Counter()
        for route in routes:
            name = route.name
            while name in taken:
                numbers[route.name] += 1
                name = f"{route.name}_{numbers[route.name] + 1}"
            taken.add(name)
            yield route._replace(name=name)


def _slug(text: str) -> str:
    """The tree's names are in lower case, so `listPets` becomes `list_pets`."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", text[:200])
    return "_".join(re.findall(r"[a-z0-9]+(?:-[a-z0-9]+)*", spaced.lower()))[:100]


def _is_chosen(route: _Route, only: Sequence[str]) -> bool:
    names = [route.name, route.path, route.operation.operation_id or "", *(route.operation.tags or ())]
    return not only or any(fnmatchcase(str(name).lower(), each.lower()) for each in only for name in names)


def _is_guarded(route: _Route) -> bool:
    return bool(route.operation.security) and all(route.operation.security or ())


def _lone_schemes(route: _Route) -> list[str]:
    """Those that are enough by themselves."""
    return [name for each in route.operation.security or () if len(each) == 1 for name in each]


def _sending(scheme: _Scheme) -> tuple[dict[str, str], str] | None:
    match scheme.type.lower(), scheme.scheme.lower(), scheme.place.lower():
        case ("http", "bearer", _):
            return {}, ""
        case ("oauth2" | "openidconnect", _, _):
            return {}, "an access token, which the bridge does not renew"
        case ("http", "basic", _):
            return {"authScheme": "Basic"}, "user:password in base64"
        case ("apikey", _, "header"):
            return {"authHeader": scheme.name, "authScheme": ""}, ""
        case ("apikey", _, "query"):
            return {"authQuery": scheme.name}, ""
        case ("apikey", _, "cookie"):
            return {"authHeader": "Cookie", "authScheme": ""}, f"{scheme.name}=VALUE"
    return None
