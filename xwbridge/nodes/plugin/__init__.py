"""Plugins, which are HTTP services that speak plugin/v2, and the nodes that mount their exports."""
