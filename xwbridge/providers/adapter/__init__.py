"""Listeners that speak the app's own `session.*` methods: the XWorkmate adapters, or another xwbridge."""

from xwbridge.providers.adapter.provider import AdapterProvider

__all__ = ["AdapterProvider"]
