"""Every use of Twisted's and Autobahn's internals. `tests/wire/internals/` pins them."""
