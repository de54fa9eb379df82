"""What outlives the process: the database and stored files."""
