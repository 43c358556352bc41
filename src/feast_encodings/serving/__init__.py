"""The online table's layout: write a version, look keys up. Nothing here knows Feast."""
