"""Batch operations at work: finding their runs, and acting on each."""
