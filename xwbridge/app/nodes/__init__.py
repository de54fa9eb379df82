"""Agents in the tool tree: the same sessions as the app's, reached as `agents/<id>/<command>`."""
