{{- /* Names and selectors come out as in the Go descheduler's chart, so a release upgrades in place. */ -}}

{{- define "descheduler.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "descheduler.fullname" -}}
{{- $name := .Values.nameOverride | default .Chart.Name }}
{{- $derived := contains $name .Release.Name | ternary .Release.Name (print .Release.Name "-" $name) }}
{{- .Values.fullnameOverride | default $derived | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "descheduler.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{- define "descheduler.account" -}}
{{- $account := .Values.serviceAccount | default dict }}
{{- $account.name | default (and $account.create (include "descheduler.fullname" .)) | default "default" }}
{{- end }}

{{- define "descheduler.statusName" -}}
{{ include "descheduler.fullname" . }}-status
{{- end }}

{{- define "descheduler.placementName" -}}
{{ include "descheduler.fullname" . | trunc 53 | trimSuffix "-" }}-placement
{{- end }}

{{- /* Not empty if the policy asks for the placement webhook. */ -}}
{{- define "descheduler.places" -}}
{{ if (include "descheduler.policy" . | fromYaml).placement }}true{{ end }}
{{- end }}

{{- define "descheduler.consoleName" -}}
{{ include "descheduler.fullname" . | trunc 55 | trimSuffix "-" }}-console
{{- end }}

{{- /* The Secret with the console's certificate, if it has one. OpenShift's service CA can fill it in. */ -}}
{{- define "descheduler.consoleSecret" -}}
{{- if not (.Values.console).enabled }}
{{- else if .Values.console.tlsSecret }}{{ .Values.console.tlsSecret }}
{{- else if .Capabilities.APIVersions.Has "route.openshift.io/v1" }}{{ include "descheduler.consoleName" . }}
{{- end }}
{{- end }}

{{- /* Both spellings of the Lease's namespace are in use. */ -}}
{{- define "descheduler.leaseNamespace" -}}
{{- $flag := get (.Values.cmdOptions | default dict) "leader-elect-resource-namespace" }}
{{- coalesce .Values.leaderElection.resourceNamescape .Values.leaderElection.resourceNamespace $flag "kube-system" }}
{{- end }}

{{- define "descheduler.leaseName" -}}
{{- $flag := get (.Values.cmdOptions | default dict) "leader-elect-resource-name" }}
{{- coalesce .Values.leaderElection.resourceName $flag "descheduler" }}
{{- end }}

{{- /* Not empty if the pods take turns by a Lease. */ -}}
{{- define "descheduler.elects" -}}
{{ if and (eq .Values.kind "Deployment") (.Values.leaderElection).enabled }}true{{ end }}
{{- end }}

{{- define "descheduler.selector" -}}
app.kubernetes.io/name: {{ include "descheduler.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- /*
An object's metadata, from a dict of `root` and, optionally, `name`, `namespace`, `clusterScoped`,
`labels` and `annotations`.
*/ -}}
{{- define "descheduler.metadata" -}}
{{- $root := .root }}
{{- $release := dict
  "app.kubernetes.io/version" $root.Chart.AppVersion
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (print $root.Chart.Name "-" $root.Chart.Version | replace "+" "_") }}
{{- $selector := include "descheduler.selector" $root | fromYaml -}}
metadata:
  name: {{ .name | default (include "descheduler.fullname" $root) | quote }}
  {{- if not .clusterScoped }}
  namespace: {{ .namespace | default (include "descheduler.namespace" $root) | quote }}
  {{- end }}
  labels: {{- merge $selector (.labels | default dict) ($root.Values.commonLabels | default dict) $release | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- /* The entries of a dict that say something, as YAML. 0 and false say something. */ -}}
{{- define "descheduler.given" -}}
{{- $given := dict }}
{{- range $key, $value := . }}
{{- if or $value (regexMatch "^(bool|int|float)" (kindOf $value)) }}
{{- $_ := set $given $key $value }}
{{- end }}
{{- end }}
{{- with $given }}{{ toYaml . }}{{ end }}
{{- end }}
