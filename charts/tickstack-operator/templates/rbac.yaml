{{- $kind := ternary "ClusterRole" "Role" (empty .Values.watchNamespace) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "operator.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "operator.name" . }}
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "operator.labels" . | nindent 4 }}
rules:
  - apiGroups: [tickstack.io]
    resources: [tickstacks]
    verbs: [list, watch]
  - apiGroups: [tickstack.io]
    resources: [tickstacks/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  # No delete: the operator cannot destroy rows.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, create, patch]
  # No list or watch: it reads only those whose names it knows.
  - apiGroups: [""]
    resources: [configmaps, secrets]
    verbs: [get, create, patch]
  # Annotating a pod makes the kubelet refresh its mounted files at once.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "operator.name" . }}
  {{- with .Values.watchNamespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "operator.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "operator.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "operator.name" . }}
    namespace: {{ .Release.Namespace | quote }}
