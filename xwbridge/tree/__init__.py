"""The tool tree: paths, registry, invocation, help, search, and the interface of a node kind."""
