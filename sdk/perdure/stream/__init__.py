"""The stream: a WebSocket that carries the calls of Temporal's API in batches."""
