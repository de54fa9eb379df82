"""`system/storage`: where the bytes of objects, contexts and artifacts are kept."""
