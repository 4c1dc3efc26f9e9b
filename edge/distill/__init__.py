"""Winning back accuracy from the original model."""
