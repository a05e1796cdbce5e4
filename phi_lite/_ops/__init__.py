"""What each op means: its schema and its typed function."""
