# First:  kubectl create secret generic publishing --from-literal=PUBLISHING_KEY="$(openssl rand -base64 32)"
# Last:   kubectl exec deployment/callbacks -- python -m publishing approve spring-tides
apiVersion: perdure.dev/v1alpha1
kind: WorkflowDeployment
metadata: {name: publishing}
spec:
  taskQueues: [publishing]
  template:
    spec:
      containers:
        - name: worker
          image: perdure-publishing:dev
          command: [python, -m, publishing, worker]
          envFrom: [{secretRef: {name: publishing}}]
          env: [{name: TRANSCODER_URL, value: "http://transcoder:8082"}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: callbacks}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: callbacks}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: perdure-edit}
subjects: [{kind: ServiceAccount, name: callbacks}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: callbacks}
spec:
  selector: {matchLabels: {app: callbacks}}
  template:
    metadata: {labels: {app: callbacks}}
    spec:
      serviceAccountName: callbacks
      containers:
        - name: callbacks
          image: perdure-publishing:dev
          command: [python, -m, publishing, callbacks]
          envFrom: [{secretRef: {name: publishing}}]
          env:
            - {name: HOST, value: 0.0.0.0}
            - {name: PERDURE_ADDRESS, value: "https://perdure.perdure-system.svc:8233"}
            - {name: PERDURE_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: PERDURE_CA_FILE, value: /var/run/perdure/ca.crt}
            - {name: PERDURE_API_KEY_FILE, value: /var/run/perdure/token}
          volumeMounts: [{name: perdure, mountPath: /var/run/perdure}]
          readinessProbe: {tcpSocket: {port: 8081}, periodSeconds: 2}
      volumes:
        - name: perdure
          projected:
            sources:
              - configMap: {name: perdure-ca}
              - serviceAccountToken: {audience: perdure, path: token}
---
apiVersion: v1
kind: Service
metadata: {name: callbacks}
spec:
  selector: {app: callbacks}
  ports: [{port: 8081}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: transcoder}
spec:
  selector: {matchLabels: {app: transcoder}}
  template:
    metadata: {labels: {app: transcoder}}
    spec:
      containers:
        - name: transcoder
          image: perdure-publishing:dev
          command: [python, -m, publishing, transcoder]
          env:
            - {name: HOST, value: 0.0.0.0}
            - {name: CALLBACKS_URL, value: "http://callbacks:8081"}
          readinessProbe: {tcpSocket: {port: 8082}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: transcoder}
spec:
  selector: {app: transcoder}
  ports: [{port: 8082}]
---
apiVersion: perdure.dev/v1alpha1
kind: WorkflowExecution
metadata: {name: spring-tides}
spec:
  workflowType: Publishing
  taskQueue: publishing
  args: [{title: Spring tides, videos: [harbour.mov, dunes.mov]}]
