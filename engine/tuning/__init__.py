"""Searching for the smallest accurate network under a time limit."""
