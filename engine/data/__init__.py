"""Reading data sets and pictures."""
