"""The web console: pages rendered on the server, from the calls that any client may make."""
