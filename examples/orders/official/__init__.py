"""The same order on Temporal's official SDK. Nothing here knows of Perdure."""
