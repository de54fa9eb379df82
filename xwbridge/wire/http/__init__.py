"""Outgoing HTTP: pooled, with a deadline and a size cap, and with no redirects or cookies."""

from xwbridge.wire.dialling import Forbidden, NotSent
from xwbridge.wire.http.client import HttpClient
from xwbridge.wire.http.exchange import Stream
from xwbridge.wire.http.response import Headers, Response, header

__all__ = ["Forbidden", "Headers", "HttpClient", "NotSent", "Response", "Stream", "header"]
