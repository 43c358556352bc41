"""CSV files as users save them. DuckDB parses them, with nothing left to its guesses."""
