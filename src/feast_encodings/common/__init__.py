"""Arrays, SQL text, DuckDB, threads and logging. Nothing here knows what an encoding is."""
