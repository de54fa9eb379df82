"""`xwbridge executor`."""
