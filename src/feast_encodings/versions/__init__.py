"""Immutable versions, and the record of which is live. Nothing here knows Feast."""
