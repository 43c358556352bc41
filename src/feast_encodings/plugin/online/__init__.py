"""Writing to the online store, and reading from it."""
