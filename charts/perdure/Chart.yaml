apiVersion: v2
name: perdure
description: Durable workflows as code, native to Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
