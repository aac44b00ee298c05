{{- define "descheduler.policy" -}}
{{- with .Values.deschedulerPolicy -}}
apiVersion: {{ $.Values.deschedulerPolicyAPIVersion }}
kind: DeschedulerPolicy
{{ tpl (toYaml .) $ }}
{{- end }}
{{- end }}

{{- /* The flags, as a YAML list. Of a repeated flag, the last wins. */ -}}
{{- define "descheduler.args" -}}
- --policy-config-file=/policy-dir/policy.yaml
{{- if eq .Values.kind "Deployment" }}
- --descheduling-interval={{ required "a Deployment needs deschedulingInterval" .Values.deschedulingInterval }}
{{- end }}
{{- if (.Values.statusConfigMap).enabled }}
- --status-configmap={{ include "descheduler.namespace" . }}/{{ include "descheduler.statusName" . }}
{{- end }}
{{- if include "descheduler.places" . }}
- --placement-webhook={{ include "descheduler.namespace" . }}/{{ include "descheduler.placementName" . }}
{{- end }}
{{- if (.Values.console).enabled }}
- --console-port=8443
{{- if include "descheduler.consoleSecret" . }}
- --console-cert-dir=/console-certs
{{- end }}
{{- if .Capabilities.APIVersions.Has "oauth.openshift.io/v1" }}
- --console-oauth-client={{ include "descheduler.consoleName" . }}
{{- end }}
{{- end }}
{{- range $flag, $value := .Values.cmdOptions }}
{{- if kindIs "invalid" $value }}
- {{ print "--" $flag | quote }}
{{- else }}
{{- /* As JSON, a large number keeps its digits. */}}
- {{ print "--" $flag "=" (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
{{- end }}
{{- end }}
{{- if include "descheduler.elects" . }}
- --leader-elect=true
- --leader-elect-resource-namespace={{ include "descheduler.leaseNamespace" . }}
- --leader-elect-resource-name={{ include "descheduler.leaseName" . }}
{{- range $key, $value := pick .Values.leaderElection "leaseDuration" "renewDeadline" "retryPeriod" "resourceLock" }}
{{- if $value }}
- --leader-elect-{{ kebabcase $key }}={{ $value }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- /* GKE refuses system-cluster-critical outside kube-system. */ -}}
{{- define "descheduler.priorityClass" -}}
{{- if ne (toString .Values.priorityClassName) "<auto>" }}{{ .Values.priorityClassName | default "" }}
{{- else if or (eq (include "descheduler.namespace" .) "kube-system") (.Capabilities.APIVersions.Has "config.openshift.io/v1") -}}
system-cluster-critical
{{- end }}
{{- end }}

{{- /* The pod template of either kind. */ -}}
{{- define "descheduler.pod" -}}
{{- $values := .Values }}
{{- $repository := required "no image is published, so set image.repository to yours; `make push REGISTRY=...` pushes one" ($values.image).repository }}
{{- $volumes := list (dict "name" "policy-volume" "configMap" (dict "name" (include "descheduler.fullname" .))) }}
{{- $mounts := list (dict "name" "policy-volume" "mountPath" "/policy-dir" "readOnly" true) }}
{{- with include "descheduler.consoleSecret" . }}
{{- $volumes = append $volumes (dict "name" "console-certs" "secret" (dict "secretName" .)) }}
{{- $mounts = append $mounts (dict "name" "console-certs" "mountPath" "/console-certs" "readOnly" true) }}
{{- end }}
{{- if not $values.automountServiceAccountToken }}
{{- $volumes = concat $volumes ($values.extraServiceAccountVolumes | default list) }}
{{- $mounts = concat $mounts ($values.extraServiceAccountVolumeMounts | default list) }}
{{- end }}
{{- $annotations := dict "checksum/config" (include "descheduler.policy" . | sha256sum) }}
{{- $annotations = merge $annotations ($values.podAnnotations | default dict) }}
{{- $class := include "descheduler.priorityClass" . }}
{{- if not (hasPrefix "system-" $class) }}
{{- /* Without such a priority the descheduler could evict itself. */}}
{{- $annotations = merge $annotations (dict "descheduler.alpha.kubernetes.io/evict" "false") }}
{{- end }}
{{- /* `helm template` prints no notes. */}}
{{- with include "descheduler.ignored" . }}# WARNING: the chart has no such values, and ignored them: {{ . }}
{{ end -}}
metadata:
  labels: {{- merge (include "descheduler.selector" . | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 4 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
spec:
  serviceAccountName: {{ include "descheduler.account" . | quote }}
  restartPolicy: {{ eq $values.kind "Deployment" | ternary "Always" "Never" }}
  {{- $pod := pick $values "affinity" "automountServiceAccountToken" "dnsConfig" "imagePullSecrets" "initContainers" "nodeSelector" "tolerations" "topologySpreadConstraints" }}
  {{- $_ := set $pod "priorityClassName" $class }}
  {{- include "descheduler.given" (set $pod "securityContext" $values.podSecurityContext) | nindent 2 }}
  volumes: {{- toYaml $volumes | nindent 4 }}
  containers:
    - name: descheduler
      image: {{ print $repository ":" ($values.image.tag | default (print "v" .Chart.AppVersion) | toString) | quote }}
      args: {{- include "descheduler.args" . | nindent 8 }}
      {{- $container := pick $values "command" "livenessProbe" "ports" "resources" "securityContext" }}
      {{- include "descheduler.given" (set $container "imagePullPolicy" $values.image.pullPolicy) | nindent 6 }}
      volumeMounts: {{- toYaml $mounts | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
