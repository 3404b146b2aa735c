# Holds both the operator and the roles. Stacks run it too, unless they set spec.image.
image:
  repository: localhost/tickstack
  tag: dev
  pullPolicy: IfNotPresent
# For the operator's own pod. A stack has spec.imagePullSecrets.
imagePullSecrets: []

# If set, the operator looks after this namespace only, and has no rights in any other.
watchNamespace: ""

logLevel: info

resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []
