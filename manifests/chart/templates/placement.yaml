{{- if include "descheduler.places" . }}
{{- if ne .Values.kind "Deployment" }}
{{- fail "placement answers each VM as it starts, so it needs kind: Deployment" }}
{{- end }}
{{- $name := include "descheduler.placementName" . }}
{{- $namespace := include "descheduler.namespace" . }}
{{- $user := printf "system:serviceaccount:%s:%s" $namespace (include "descheduler.account" .) }}
{{- $parts := .Files.Get "placement.yaml" | replace "SERVICE_ACCOUNT" $user | fromYaml }}
{{- $local := include "descheduler.metadata" (dict "root" . "name" $name) }}
{{- $global := include "descheduler.metadata" (dict "root" . "name" $name "clusterScoped" true) }}
{{- $service := (first $parts.webhooks).clientConfig.service }}
{{- $_ := set (set $service "name" $name) "namespace" $namespace }}
---
# The descheduler fills this in, and the caBundle below.
apiVersion: v1
kind: Secret
type: Opaque
{{ $local }}
---
apiVersion: v1
kind: Service
{{ $local }}
spec:
  selector: {{- include "descheduler.selector" . | nindent 4 }}
  ports: {{- toYaml $parts.ports | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ $global }}
webhooks: {{- toYaml $parts.webhooks | nindent 2 }}
{{- if (.Values.rbac).create }}
{{- include "descheduler.grant" (dict "root" . "name" $name "namespace" $namespace "rules" $parts.certificateRights "object" $name) }}
{{- include "descheduler.grant" (dict "root" . "name" $name "rules" $parts.webhookRights "object" $name) }}
---
# RBAC can only grant a patch of the whole configuration. This narrows it to the caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $global }}
spec: {{- toYaml $parts.guard | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $global }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
