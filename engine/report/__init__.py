"""Self-contained pages, their plots, and the report that every run leaves."""
