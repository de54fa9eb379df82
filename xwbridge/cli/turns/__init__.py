"""`xwbridge ask`, `attach` and `sessions`."""
