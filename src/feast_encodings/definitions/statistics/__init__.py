"""A statistic turns the labels that a row may see into a number. One class a file."""
