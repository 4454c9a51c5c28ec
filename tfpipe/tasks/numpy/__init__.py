"""Rows of numbers with a class each: the smallest task that goes through the whole chain."""
