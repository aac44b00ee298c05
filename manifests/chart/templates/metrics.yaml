{{- if eq .Values.kind "Deployment" }}
{{- if (.Values.service).enabled }}
---
apiVersion: v1
kind: Service
{{ include "descheduler.metadata" (dict "root" .) }}
spec:
  clusterIP: None
  selector: {{- include "descheduler.selector" . | nindent 4 }}
  ports:
    - {name: http-metrics, port: 10258, targetPort: 10258, protocol: TCP}
  {{- include "descheduler.given" (pick .Values.service "ipFamilyPolicy" "ipFamilies") | nindent 2 }}
{{- end }}
{{- if (.Values.serviceMonitor).enabled }}
{{- $monitor := .Values.serviceMonitor }}
{{- $name := print (include "descheduler.fullname" .) "-servicemonitor" }}
---
apiVersion: {{ $monitor.apiVersion | default "monitoring.coreos.com/v1" }}
kind: ServiceMonitor
{{ include "descheduler.metadata" (dict "root" . "name" $name "namespace" ($monitor.namespace | default .Release.Namespace) "labels" $monitor.additionalLabels) }}
spec:
  jobLabel: jobLabel
  namespaceSelector:
    matchNames: [{{ include "descheduler.namespace" . | quote }}]
  selector:
    matchLabels: {{- include "descheduler.selector" . | nindent 6 }}
  endpoints:
    - port: http-metrics
      scheme: https
      {{- with include "descheduler.given" (pick $monitor "insecureSkipVerify" "serverName") }}
      tlsConfig: {{- nindent 8 . }}
      {{- end }}
      {{- tpl (include "descheduler.given" (pick $monitor "honorLabels" "interval" "metricRelabelings" "relabelings")) . | nindent 6 }}
{{- end }}
{{- end }}
