"""The engine for data that does not fit in memory: all of its lookups are SQL joins too.

It shares its state SQL and formulas with the in-memory engine, and its row-by-row logic (matching,
folds, noise, codes) runs as the same Python on batches. A category's code here is its token.
"""
