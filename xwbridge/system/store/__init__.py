"""The store: objects that are uploaded once, belong to an owner, and are fetched by short-lived links."""
