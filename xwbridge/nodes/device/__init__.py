"""Devices: machines that dial in over a WebSocket, and serve nodes of the tree through it."""
