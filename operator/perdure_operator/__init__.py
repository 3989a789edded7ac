"""The Perdure server and its Kubernetes operator. `docs/architecture.md` is the map."""
