"""Reading historical tables as Arrow. Nothing here knows Feast."""
