"""Schedules at work: keeping them, starting their runs, and finding them by filter."""
