"""Labels of some categories in, terms out. DuckDB adds up and finishes; NumPy sorts and finds."""
