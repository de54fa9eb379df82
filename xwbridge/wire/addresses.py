"""Where outgoing requests may go."""

import re
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

import idna

# Cloud metadata services that lie outside the link-local ranges.
_METADATA = frozenset(map(ip_address, ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254")))
# Prefixes whose last 32 bits are an IPv4 address that the packet ends up at.
_IPV4_INSIDE = tuple(map(ip_network, ("::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48")))


def address_problem(host: str, public_only: bool) -> str | None:
    """Why this IP address may not be connected to, if so."""
    address = _destination(ip_address(host.partition("%")[0]))
    if address.is_link_local or address.is_multicast or address in _METADATA:
        return "link-local, multicast and cloud metadata addresses are never allowed"
    is_local = isinstance(address, IPv6Address) and (address.is_site_local or address.is_reserved)
    if public_only and (is_local or not address.is_global):
        return "a loopback or private address must be mounted by a key with `admin` on the node's path"
    return None


def url_problem(url: str, public_only: bool) -> str | None:
    """Why this URL may not be requested, as far as that shows without resolving its host."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        usable = False
    if not usable or not parts.hostname or parts.fragment or not re.fullmatch(r"[!-~]+", url):
        return "expected an http or https URL in ASCII, with a host and no user name or fragment"
    if public_only and parts.scheme != "https":
        return "plain HTTP must be mounted by a key with `admin` on the node's path"
    try:
        return address_problem(parts.hostname, public_only)
    except ValueError:
        return _name_problem(parts.hostname, public_only)


@lru_cache(maxsize=256)
def _name_problem(host: str, public_only: bool) -> str | None:
    try:
        idna.encode(host)  # Twisted dials no other name.
    except UnicodeError:
        return "the host is not a valid DNS name, which has letters, digits and hyphens, and no underscore"
    is_localhost = f".{host}".rstrip(".").endswith(".localhost")
    return address_problem("127.0.0.1", public_only) if is_localhost else None


def _destination(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    if isinstance(address, IPv4Address):
        return address
    if any(address in prefix for prefix in _IPV4_INSIDE):
        return IPv4Address(address.packed[-4:])
    return address.sixtofour or address
