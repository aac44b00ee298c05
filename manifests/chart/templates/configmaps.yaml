{{- with include "descheduler.policy" . }}
---
apiVersion: v1
kind: ConfigMap
{{ include "descheduler.metadata" (dict "root" $) }}
data:
  policy.yaml: | {{- nindent 4 . }}
{{- end }}
{{- if (.Values.statusConfigMap).enabled }}
---
# The descheduler fills this in. As it exists already, the right to change it by name is enough.
apiVersion: v1
kind: ConfigMap
{{ include "descheduler.metadata" (dict "root" . "name" (include "descheduler.statusName" .)) }}
{{- end }}
