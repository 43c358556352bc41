"""Labels -> state -> values. DuckDB computes, NumPy looks up, and nothing here knows Feast."""
