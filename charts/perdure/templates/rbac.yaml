apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "perdure.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "perdure.metadata" . | nindent 2 }}
rules:
  - apiGroups: [perdure.dev]
    resources: [taskqueues, workflowdeployments, workflowexecutions, workflowschedules]
    verbs: [list, watch]
  - apiGroups: [perdure.dev]
    resources: [taskqueues/status, workflowdeployments/status, workflowexecutions/status, workflowschedules/status]
    verbs: [patch]
  # A start looks up its queue.
  - apiGroups: [perdure.dev]
    resources: [taskqueues]
    verbs: [get]
  # An annotation records the start, ttlAfterFinished deletes, and mirrors come and go.
  - apiGroups: [perdure.dev]
    resources: [workflowexecutions]
    verbs: [create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, update]
  # A WorkflowDeployment's status says why its pods do not start.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Whether a namespace exists, and whether an object was deleted along with its namespace or its definition.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  # The id that ties each namespace to its history. Kubernetes cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [perdure-history]
    verbs: [get, list, update]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [workflowexecutions.perdure.dev]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "perdure.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
rules:
  # The history, unless it is in PostgreSQL, and the records of which store is in use and of what is set aside.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update, delete]
  {{- if not .Values.store.postgresql.urlSecret.name }}
  # The history's key. The operator makes it, so that it outlasts the release.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [perdure-history-key]
    verbs: [get]
  {{- end }}
  # Which replicas live, which of them serves each namespace, and which runs the controllers.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "perdure.metadata" $ | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: perdure}
subjects:
  - {kind: ServiceAccount, name: perdure, namespace: {{ $.Release.Namespace }}}
{{- end }}
