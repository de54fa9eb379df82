"""`xwbridge backup` and `xwbridge restore`."""
