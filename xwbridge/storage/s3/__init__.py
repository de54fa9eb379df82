"""S3, on our own HTTP client so that the address policy holds. Signing needs the `s3` extra."""
