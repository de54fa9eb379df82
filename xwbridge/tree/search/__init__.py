"""Keyword search over the tools that a caller may call."""

from xwbridge.tree.search.search import Search, SearchOptions, SearchPage, SearchRequest

__all__ = ["Search", "SearchOptions", "SearchPage", "SearchRequest"]
