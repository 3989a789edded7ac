"""The Kubernetes controllers: clients of the service that observe, plan and apply."""
