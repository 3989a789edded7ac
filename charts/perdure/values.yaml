image:
  # Build it from the Dockerfile at the root of the repository.
  repository: perdure
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The namespaces are spread over them, and any of them accepts any call.
replicas: 2

crds:
  # With false, apply the files in crds/ yourself, before each install and upgrade.
  install: true

tls:
  # A Secret in the release's namespace with tls.crt, tls.key and ca.crt, such as cert-manager's, whose certificate
  # names perdure.NAMESPACE.svc. By default the operator makes a CA of its own.
  secretName: ""
  # For the longest name in the operator's own certificate.
  clusterDomain: cluster.local

store:
  # The default store. For all namespaces together: how much history it keeps, and how fast it writes to etcd.
  configMaps:
    budgetMiB: 128
    writeKiBPerSecond: 1024
  postgresql:
    # Naming a Secret, in the release's namespace, that holds a postgresql:// URL selects this store.
    urlSecret:
      name: ""
      key: url

# The service's limits by name, such as `payload_bytes: 1048576`. The operator refuses to start on an unknown name.
limits: {}

monitoring:
  # For the Prometheus Operator: scrape the replicas, scrape workers that have a port named `metrics`, and alert.
  serviceMonitor: false
  workerMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # For all of these, such as the label by which your Prometheus selects them.
  labels: {}

resources:
  requests:
    cpu: 100m
    memory: 256Mi

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# For the operator's container, such as for a database's CA certificate.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
