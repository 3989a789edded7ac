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
