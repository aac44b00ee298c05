{{- if eq .Values.kind "CronJob" }}
apiVersion: {{ .Values.cronJobApiVersion | default "batch/v1" }}
kind: CronJob
{{ include "descheduler.metadata" (dict "root" . "labels" .Values.cronJobLabels "annotations" .Values.cronJobAnnotations) }}
spec:
  concurrencyPolicy: Forbid
  {{- $timing := pick .Values "schedule" "suspend" "timeZone" "startingDeadlineSeconds" "successfulJobsHistoryLimit" "failedJobsHistoryLimit" }}
  {{- $lifetime := pick .Values "activeDeadlineSeconds" "ttlSecondsAfterFinished" }}
  {{- /* In these values a deadline or a lifetime of 0 means none. */}}
  {{- if not $timing.startingDeadlineSeconds }}{{ $_ := unset $timing "startingDeadlineSeconds" }}{{ end }}
  {{- include "descheduler.given" $timing | nindent 2 }}
  jobTemplate:
    {{- with include "descheduler.given" (dict "labels" .Values.jobLabels "annotations" .Values.jobAnnotations) }}
    metadata: {{- nindent 6 . }}
    {{- end }}
    spec:
      {{- range $key, $seconds := $lifetime }}
      {{- if $seconds }}
      {{ $key }}: {{ int $seconds }}
      {{- end }}
      {{- end }}
      template: {{- include "descheduler.pod" . | nindent 8 }}
{{- end }}
