{{- /*
A role and its binding to our account, from a dict of `root`, `name`, `rules` and, for a Role,
`namespace`. With `object`, the rules that go by name take that name.
*/ -}}
{{- define "descheduler.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := include "descheduler.metadata" (set . "clusterScoped" (empty .namespace)) }}
{{- range .rules }}
{{- if and .resourceNames $.object }}{{ $_ := set . "resourceNames" (list $.object) }}{{ end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }}}
subjects:
  - kind: ServiceAccount
    namespace: {{ include "descheduler.namespace" .root | quote }}
    name: {{ include "descheduler.account" .root | quote }}
{{- end }}

{{- /* Not empty for a dry run, which needs no right to move anything. */ -}}
{{- define "descheduler.previews" }}
{{- if regexMatch `(?i)"--dry-run(=(true|t|1))?"` (include "descheduler.args" .) }}true{{ end }}
{{- end }}
