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
{{- $namespace := $monitor.namespace | default .Release.Namespace }}
{{- $scraper := print (include "descheduler.fullname" .) "-scraper" }}
{{- if (.Values.rbac).create }}
{{- $global := include "descheduler.metadata" (dict "root" . "name" $scraper "clusterScoped" true) }}
---
# Series that name workloads take a login. Prometheus gets one that can do nothing else.
apiVersion: v1
kind: ServiceAccount
{{ include "descheduler.metadata" (dict "root" . "name" $scraper "namespace" $namespace) }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
{{ include "descheduler.metadata" (dict "root" . "name" $scraper "namespace" $namespace "annotations" (dict "kubernetes.io/service-account.name" $scraper)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ $global }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ $global }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $scraper }}}
subjects:
  - {kind: ServiceAccount, namespace: {{ quote $namespace }}, name: {{ quote $scraper }}}
{{- end }}
---
apiVersion: {{ $monitor.apiVersion | default "monitoring.coreos.com/v1" }}
kind: ServiceMonitor
{{ include "descheduler.metadata" (dict "root" . "name" $name "namespace" $namespace "labels" $monitor.additionalLabels) }}
spec:
  jobLabel: jobLabel
  namespaceSelector:
    matchNames: [{{ include "descheduler.namespace" . | quote }}]
  selector:
    matchLabels: {{- include "descheduler.selector" . | nindent 6 }}
  endpoints:
    - port: http-metrics
      scheme: https
      {{- if (.Values.rbac).create }}
      authorization:
        credentials: {name: {{ quote $scraper }}, key: token}
      {{- else }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- end }}
      {{- with include "descheduler.given" (pick $monitor "insecureSkipVerify" "serverName") }}
      tlsConfig: {{- nindent 8 . }}
      {{- end }}
      {{- tpl (include "descheduler.given" (pick $monitor "honorLabels" "interval" "metricRelabelings" "relabelings")) . | nindent 6 }}
{{- end }}
{{- end }}
