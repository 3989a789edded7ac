"""One writer per namespace: decide in memory, commit one batch, then release replies and tasks."""
