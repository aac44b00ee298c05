{{- with .Values.serviceAccount }}
{{- if .create }}
apiVersion: v1
kind: ServiceAccount
{{ include "descheduler.metadata" (dict "root" $ "name" (include "descheduler.account" $) "annotations" .annotations) }}
{{ include "descheduler.given" (pick . "automountServiceAccountToken") }}
{{- end }}
{{- end }}
