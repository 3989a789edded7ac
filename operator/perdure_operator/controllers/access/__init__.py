"""Who gets in on a cluster: the certificates, the credentials of workers, and the checks of Kubernetes tokens."""
