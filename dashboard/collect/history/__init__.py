"""Keeps the past, folds it into sums, and deletes what is past retention."""
