"""Erases or exports what is stored about one person."""
