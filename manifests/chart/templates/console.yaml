{{- if (.Values.console).enabled }}
{{- if ne .Values.kind "Deployment" }}
{{- fail "the console is served between cycles too, so it needs kind: Deployment" }}
{{- end }}
{{- $name := include "descheduler.consoleName" . }}
{{- $hasRoutes := .Capabilities.APIVersions.Has "route.openshift.io/v1" }}
{{- $signed := dict }}
{{- if and $hasRoutes (not .Values.console.tlsSecret) }}
{{- $signed = dict "service.beta.openshift.io/serving-cert-secret-name" $name }}
{{- end }}
---
apiVersion: v1
kind: Service
{{ include "descheduler.metadata" (dict "root" . "name" $name "annotations" $signed) }}
spec:
  selector: {{- include "descheduler.selector" . | nindent 4 }}
  ports:
    - {name: console, port: 8443, targetPort: 8443, protocol: TCP}
{{- if $hasRoutes }}
{{- $host := required "on OpenShift set console.host, such as descheduler.apps.example.com" .Values.console.host }}
{{- $global := include "descheduler.metadata" (dict "root" . "name" $name "clusterScoped" true) }}
---
apiVersion: route.openshift.io/v1
kind: Route
{{ include "descheduler.metadata" (dict "root" . "name" $name) }}
spec:
  host: {{ quote $host }}
  to: {kind: Service, name: {{ quote $name }}}
  port: {targetPort: console}
  tls: {termination: {{ empty $signed | ternary "passthrough" "reencrypt" }}, insecureEdgeTerminationPolicy: Redirect}
{{- if .Capabilities.APIVersions.Has "oauth.openshift.io/v1" }}
---
# It has no secret: the console proves each login with PKCE.
apiVersion: oauth.openshift.io/v1
kind: OAuthClient
{{ $global }}
grantMethod: prompt
redirectURIs: [{{ printf "https://%s/oauth/callback" $host | quote }}]
{{- end }}
{{- if .Capabilities.APIVersions.Has "console.openshift.io/v1" }}
---
apiVersion: console.openshift.io/v1
kind: ConsoleLink
{{ $global }}
spec:
  text: Descheduler
  href: {{ printf "https://%s/" $host | quote }}
  location: ApplicationMenu
  applicationMenu: {section: Virtualization}
{{- end }}
{{- end }}
{{- end }}
