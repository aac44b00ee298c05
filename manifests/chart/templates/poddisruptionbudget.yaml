{{- if and (eq .Values.kind "Deployment") (.Values.podDisruptionBudget).enabled }}
{{- $budget := .Values.podDisruptionBudget }}
{{- $bound := include "descheduler.given" (pick $budget "maxUnavailable") | empty | ternary "minAvailable" "maxUnavailable" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "descheduler.metadata" (dict "root" . "annotations" $budget.annotations) }}
spec:
  selector:
    matchLabels: {{- include "descheduler.selector" . | nindent 6 }}
  {{- include "descheduler.given" (pick $budget $bound "unhealthyPodEvictionPolicy") | nindent 2 }}
{{- end }}
