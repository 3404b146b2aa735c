{{- $image := printf "%s:%v" .Values.image.repository .Values.image.tag }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "operator.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "operator.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "operator.name" . }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ quote $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/tickstack-operator]
          args:
            - --role-image={{ $image }}
            - --lease={{ include "operator.name" . }}
            {{- range .Values.watchNamespaces }}
            - --namespace={{ . }}
            {{- end }}
          env:
            - {name: HOSTNAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: RUST_LOG, value: "warn,tickstack_operator={{ .Values.logLevel }}"}
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
