{{- /*
Values files outlive the keys that they were written for, so an unknown key only draws a warning. It is
refused if it looks meant to hold evictions back, as the defaults would then evict in its place.
*/ -}}

{{- /* The paths of the ignored values, separated by commas. */ -}}
{{- define "descheduler.ignored" -}}
{{- $known := .Files.Get "keys.yaml" | fromYaml }}
{{- $ignored := list }}
{{- range $key, $value := .Values }}
{{- if not (hasKey $known $key) }}
{{- if include "descheduler.restrains" (list $key $value) }}
{{- fail (printf "the chart has no value %q, and ignoring it could evict more than you meant; see values.yaml for the right name and place, or remove it" $key) }}
{{- end }}
{{- $ignored = append $ignored (quote $key) }}
{{- else if and (get $known $key) (kindIs "map" $value) }}
{{- range $inner, $_ := $value }}
{{- if not (has $inner (get $known $key)) }}{{ $ignored = append $ignored (print $key "." $inner | quote) }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- join ", " $ignored }}
{{- end }}

{{- /* Not empty if a top-level key and its value, given as a list, may be meant to hold evictions back. */ -}}
{{- define "descheduler.restrains" -}}
{{- $name := regexReplaceAll "[^a-z]" (first . | lower) "" }}
{{- $value := last . | toJson }}
{{- /* Parts of a policy, flags and switches. They count at any depth, as under the name of a subchart. */ -}}
{{- $anywhere := "deschedul|dry.?run|suspend|paus|evict|cmd.?opt|strategies|profiles|thresholds" }}
{{- $atTop := "^(policy|policies|config|cron|cmd|mode$)|plugin|interval|schedule$|window|args$|flags|options|namespaces|exclu|inclu|ignore|protect|disable|labelselector|nodefit|priorityt|^extra(objects|manifests|deploy)" }}
{{- if has $value (list "null" "{}" "[]" `""`) }}
{{- else if regexMatch "^(replica|enable$)" $name }}{{ if has $value (list "0" "false") }}true{{ end }}
{{- else if regexMatch "annotations$|labels$" $name }}
{{- else if and (eq $value "false") (regexMatch "dryrun|suspend|paus|disable" $name) }}
{{- else if regexMatch (print $anywhere "|" $atTop) $name }}true
{{- else if regexMatch (printf `(?i)"[a-z_-]*(%s|schedule)[a-z_-]*":` $anywhere) $value }}true
{{- else }}
{{- range list "kind" "schedule" "suspend" "replicas" "timezone" "command" "cmdoptions" "deschedulerpolicy" "leaderelection" }}
{{- include "descheduler.isTypoOf" (list $name .) }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Not empty if two words are the same once at most one letter is dropped from each. */ -}}
{{- define "descheduler.isTypoOf" -}}
{{- $forms := list }}
{{- range $word := . }}
{{- $own := list $word }}
{{- range until (len $word) }}{{ $own = append $own (print (substr 0 . $word) (substr (add1 . | int) -1 $word)) }}{{ end }}
{{- $forms = concat $forms (uniq $own) }}
{{- end }}
{{- if ne (len $forms) (len (uniq $forms)) }}true{{ end }}
{{- end }}
