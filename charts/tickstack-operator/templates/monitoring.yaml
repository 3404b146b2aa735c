{{- define "monitoring.metadata" -}}
name: {{ include "operator.name" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "operator.labels" . | nindent 2 }}
  {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "monitoring.metadata" . | nindent 2 }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchExpressions:
      - {key: tickstack.io/role, operator: Exists}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
        {{- range list "stack" "role" "shard" }}
        - {sourceLabels: [__meta_kubernetes_pod_label_tickstack_io_{{ . }}], targetLabel: {{ . }}}
        {{- end }}
{{- end }}

{{- if .Values.monitoring.alerts }}
{{- $group := (.Files.Get "files/alerts.yaml" | fromYaml).groups | first }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "monitoring.metadata" . | nindent 2 }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- range $group.rules }}
        {{- if not (has .alert $.Values.monitoring.disabledAlerts) }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "monitoring.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  tickstack.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
