"""Choosing how far to prune, by trying it."""
