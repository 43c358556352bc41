"""Build, promote, roll back and read a view's versions. Nothing here knows Feast."""
