"""Restate and DBOS. The two applications run in `.peers/`, an environment of their own that `make .peers` builds."""
