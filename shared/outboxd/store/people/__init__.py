"""Finds and rewrites what is stored about one person."""
