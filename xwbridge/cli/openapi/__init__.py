"""Turns an OpenAPI 3 document into the config of an `http` node."""
