{{- if eq .Values.kind "Deployment" }}
{{- $replicas := kindIs "invalid" .Values.replicas | ternary 1 .Values.replicas | int }}
{{- if and (gt $replicas 1) (not (include "descheduler.elects" .)) }}
{{- fail "several replicas would all evict, so set leaderElection.enabled too" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "descheduler.metadata" (dict "root" . "annotations" .Values.deploymentAnnotations) }}
spec:
  replicas: {{ $replicas }}
  # The old pod is told to stop before the new one starts, so two policies do not run side by side.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "descheduler.selector" . | nindent 6 }}
  template: {{- include "descheduler.pod" . | nindent 4 }}
{{- end }}
