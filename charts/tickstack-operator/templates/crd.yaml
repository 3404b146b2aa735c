{{- /* A template, because Helm never upgrades what is in crds/. Its annotation keeps it, and so the stacks, at uninstall. */}}
{{- if .Values.installCRD }}
{{ .Files.Get "files/tickstack.yaml" }}
{{- end }}
