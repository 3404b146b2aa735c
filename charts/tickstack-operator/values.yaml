# Holds both the operator and the roles. A new stack runs it too, unless it sets spec.image.
image:
  repository: localhost/tickstack
  tag: dev
  pullPolicy: IfNotPresent
# For the operator's own pod. A stack has spec.imagePullSecrets.
imagePullSecrets: []

# If any are listed, the operator looks after only these namespaces, and has no rights in others.
watchNamespaces: []
# One leads, and the others stand by.
replicas: 1
# Turn this off if another release, or an administrator, looks after the CRD.
installCRD: true

logLevel: info

# See docs/monitoring.md. The first two need the Prometheus Operator's CRDs.
monitoring:
  podMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # For all three, such as the `release` label that your Prometheus selects by.
  labels: {}
  disabledAlerts: []

resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []
