{{- define "machinist.name" -}}
{{ contains "machinist" .Release.Name | ternary .Release.Name (printf "machinist-%s" .Release.Name) | replace "." "-" }}
{{- end }}

{{/* For what lies outside the release's namespace, where releases of one name could collide. */}}
{{- define "machinist.globalName" -}}
{{ .Release.Namespace }}:{{ include "machinist.name" . }}
{{- end }}

{{- define "machinist.selector" -}}
app.kubernetes.io/name: machinist
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "machinist.labels" -}}
{{ include "machinist.selector" . }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ quote .Release.Service }}
{{- end }}

{{/* The metadata of the release's one object of a kind. It takes the root, and further labels. */}}
{{- define "machinist.metadata" -}}
{{- $root := first . -}}
name: {{ include "machinist.name" $root | quote }}
namespace: {{ quote $root.Release.Namespace }}
labels:
  {{- mergeOverwrite (include "machinist.labels" $root | fromYaml) (last . | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/* Not empty if another manager runs the Machines. */}}
{{- define "machinist.isCompanion" -}}
{{ if not (without .Values.controllers "unregistered") }}true{{ end }}
{{- end }}

{{/* Not empty if a controller for MachineSets or MachineDeployments is on. */}}
{{- define "machinist.runsGroups" -}}
{{ if or (has "machineset" .Values.controllers) (has "machinedeployment" .Values.controllers) }}true{{ end }}
{{- end }}

{{/* The values under `crds` that are on. */}}
{{- define "machinist.crdSets" -}}
{{ range $name, $isOn := .Values.crds }}{{ if $isOn }}[{{ $name }}]{{ end }}{{ end }}
{{- end }}

{{/* The built-in actuators that are on, separated by commas. */}}
{{- define "machinist.actuators" -}}
{{- $names := list }}
{{- range $name, $actuator := .Values.actuators }}
  {{- if $actuator.enabled }}{{ $names = append $names $name }}{{ end }}
{{- end }}
{{- join "," $names }}
{{- end }}

{{/* Not empty if an actuator for a cloud is on. */}}
{{- define "machinist.hasCloud" -}}
{{ if or .Values.actuators.ec2.enabled .Values.actuators.azure.enabled }}true{{ end }}
{{- end }}

{{/* The flags for the clouds that take a value, which may be empty. */}}
{{- define "machinist.cloudFlags" -}}
{{- with .Values }}
--ec2-credential-namespaces: {{ join "," .actuators.ec2.credentialNamespaces | quote }}
--ec2-endpoint: {{ quote .actuators.ec2.endpoint }}
--sts-endpoint: {{ quote .actuators.ec2.stsEndpoint }}
--azure-credential-namespaces: {{ join "," .actuators.azure.credentialNamespaces | quote }}
--azure-endpoint: {{ quote .actuators.azure.endpoint }}
--cloud-poll-interval: {{ quote .clouds.pollInterval }}
--cloud-settle-window: {{ quote .clouds.settleWindow }}
--sweep-interval: {{ quote .clouds.sweepInterval }}
--sweep-delete-after: {{ quote .clouds.sweepDeleteAfter }}
{{- end }}
{{- end }}
