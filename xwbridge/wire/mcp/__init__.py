"""The Model Context Protocol, in both eras.

A legacy peer opens with `initialize` and may keep a session. A modern one has no handshake: each
request names its version in `params._meta`, and over HTTP repeats its routing facts in headers.
"""
