apiVersion: v2
name: perdure
description: Durable workflows as code, native to Kubernetes
type: application
# The one place for the version. The Python package reads it from here.
version: &version 0.1.0
appVersion: *version
kubeVersion: ">=1.29.0-0"
