{{- if (.Values.rbac).create }}
{{- $name := include "descheduler.fullname" . }}
{{- $namespace := include "descheduler.namespace" . }}
{{- $user := printf "system:serviceaccount:%s:%s" $namespace (include "descheduler.account" .) }}
{{- $rights := .Files.Get "rights.yaml" | replace "SERVICE_ACCOUNT" $user | fromYaml }}
{{- $policy := include "descheduler.policy" . | fromYaml }}

{{- $rules := $rights.observe }}
{{- if not (include "descheduler.previews" .) }}
{{- $rules = concat $rules $rights.move }}
{{- end }}
{{- include "descheduler.grant" (dict "root" . "name" $name "rules" $rules) }}

{{- if include "descheduler.elects" . }}
{{- $lease := dict "namespace" (include "descheduler.leaseNamespace" .) "object" (include "descheduler.leaseName" .) }}
{{- include "descheduler.grant" (merge $lease (dict "root" . "name" (print $name "-lease") "rules" $rights.lease)) }}
{{- end }}

{{- if (.Values.statusConfigMap).enabled }}
{{- $status := include "descheduler.statusName" . }}
{{- include "descheduler.grant" (dict "root" . "name" $status "namespace" $namespace "rules" (concat $rights.status $rights.approvals) "object" $status) }}
{{- end }}

{{- range $policy.metricsProviders }}
{{- with ((.prometheus).authToken).secretReference }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list .name) "verbs" (list "get") }}
{{- $where := required "the Prometheus token's secretReference needs a namespace" .namespace }}
{{- include "descheduler.grant" (dict "root" $ "name" (print $name "-prometheus") "namespace" $where "rules" (list $rule)) }}
{{- end }}
{{- end }}

{{- with (($policy.prometheusClient).basicAuth).secretReference }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list .name) "verbs" (list "get") }}
{{- $where := required "the Prometheus password's secretReference needs a namespace" .namespace }}
{{- include "descheduler.grant" (dict "root" $ "name" (print $name "-prometheus-password") "namespace" $where "rules" (list $rule)) }}
{{- end }}

{{- if $policy.softTainter }}
{{- $taints := print $name "-soft-taints" }}
{{- include "descheduler.grant" (dict "root" . "name" $taints "rules" $rights.taints) }}
{{- $metadata := include "descheduler.metadata" (dict "root" . "name" $taints "clusterScoped" true) }}
---
# RBAC can only grant a patch of the whole node. This narrows it to the soft taints.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec: {{- toYaml $rights.taintGuard | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ quote $taints }}
  validationActions: [Deny]
{{- end }}
{{- end }}
