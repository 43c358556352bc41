"""When two values are one category: canonical forms, tokens, integer codes and hashes."""
