{{/* The rules of each role. `machinist run` checks for the same permissions at its start, except for those that
only providers and JoinConfigs need. Each reconciler lists its own in its Registration. */}}

{{/* On Cluster API's objects, in the namespaces that it works in. */}}
{{- define "machinist.rules.objects" -}}
{{- $writers := ternary list .Values.controllers .Values.dryRun }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters, machinedeployments, machinesets, machines], verbs: [get, list, watch]}
{{- /* Each kubeconfig is watched by its name, which a role cannot know. */}}
- {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
{{- if include "machinist.runsGroups" . }}
- {apiGroups: [cluster.x-k8s.io], resources: [machinehealthchecks], verbs: [list, watch]}
- {apiGroups: [machinist.cluster.x-k8s.io], resources: [disruptionpolicies], verbs: [list, watch]}
{{- end }}
{{- if not (include "machinist.isCompanion" .) }}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedrainrules], verbs: [list, watch]}
{{- end }}
{{- if $writers }}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}
{{- /* Some clusters require `update` on an owner's `finalizers` to set blockOwnerDeletion in a reference to it. */}}
{{- if has "cluster" $writers }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters, clusters/status], verbs: [patch]}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters/finalizers], verbs: [update]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinesets, machines], verbs: [delete]}
{{- /* A label keeps a kubeconfig while its namespace is being deleted, until the Nodes are drained. */}}
- {apiGroups: [""], resources: [secrets], verbs: [patch]}
- {apiGroups: [infrastructure.cluster.x-k8s.io, controlplane.cluster.x-k8s.io], resources: ["*"], verbs: [get, list, watch, patch, delete]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinepools], verbs: [list, watch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinepools/status], verbs: [patch]}
- {apiGroups: [addons.cluster.x-k8s.io], resources: [clusterresourcesets], verbs: [get, list, watch, patch]}
- {apiGroups: [addons.cluster.x-k8s.io], resources: [clusterresourcesets/status], verbs: [patch]}
- {apiGroups: [addons.cluster.x-k8s.io], resources: [clusterresourcesetbindings], verbs: [list, watch, create, patch, delete]}
{{- /* A ClusterResourceSet reads its ConfigMaps and Secrets, and becomes their owner. */}}
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch, patch]}
{{- if .Values.localCluster }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [create]}
{{- end }}
{{- end }}
{{- if has "machine" $writers }}
- {apiGroups: [cluster.x-k8s.io], resources: [machines, machines/status], verbs: [patch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines/finalizers], verbs: [update]}
{{- /* To tell whether a Machine is being deleted with its namespace. */}}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- {apiGroups: [infrastructure.cluster.x-k8s.io, bootstrap.cluster.x-k8s.io], resources: ["*"], verbs: [get, list, watch, patch, delete]}
{{- if include "machinist.actuators" . }}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- end }}
{{- if include "machinist.hasCloud" . }}
{{- /* A finalizer keeps a Secret with credentials until its last instance is gone. */}}
- {apiGroups: [""], resources: [secrets], verbs: [patch]}
{{- end }}
{{- if .Values.joinConfigs }}
- {apiGroups: [""], resources: [secrets], verbs: [get, create, patch]}
{{- end }}
{{- end }}
{{- if has "machineset" $writers }}
- {apiGroups: [cluster.x-k8s.io], resources: [machinesets, machinesets/status], verbs: [patch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinesets/finalizers], verbs: [update]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [create, patch, delete]}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters/status, machines/status, machinehealthchecks/status], verbs: [patch]}
- {apiGroups: [machinist.cluster.x-k8s.io], resources: [disruptionpolicies/status], verbs: [patch]}
{{- /* Some clusters ask for the right to delete an object before they let it be given an owner. */}}
- {apiGroups: [cluster.x-k8s.io], resources: [machinehealthchecks], verbs: [patch, delete]}
- {apiGroups: [machinist.cluster.x-k8s.io], resources: [disruptionpolicies], verbs: [patch, delete]}
- {apiGroups: [infrastructure.cluster.x-k8s.io, bootstrap.cluster.x-k8s.io], resources: ["*"], verbs: [get, list, watch, create, patch, delete]}
{{- /* For the preflight checks. */}}
- {apiGroups: [controlplane.cluster.x-k8s.io], resources: ["*"], verbs: [list, watch]}
{{- end }}
{{- if has "machinedeployment" $writers }}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinedeployments/status], verbs: [patch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments/finalizers], verbs: [update]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinesets], verbs: [create, patch, delete]}
{{- end }}
{{- if has "unregistered" $writers }}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinedeployments/status, machinesets, machinesets/status], verbs: [patch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [patch, delete]}
{{- if not (include "machinist.isCompanion" .) }}
- {apiGroups: [infrastructure.cluster.x-k8s.io, bootstrap.cluster.x-k8s.io], resources: ["*"], verbs: [list, watch]}
{{- end }}
{{- end }}
{{- end }}

{{/* Across the whole cluster, whichever namespaces it works in. */}}
{{- define "machinist.rules.cluster" -}}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch]}
{{- if not (or (include "machinist.isCompanion" .) .Values.ignoreUpstreamLease) }}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [controller-leader-election-capi], verbs: [list, watch]}
{{- end }}
{{- if has "machine" .Values.controllers }}
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicybindings], verbs: [get]}
{{- end }}
{{- if .Values.localCluster }}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
{{- if include "machinist.runsGroups" . }}
{{- /* A Pod may have the annotation do-not-disrupt. */}}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
{{- end }}
{{- if has "machine" .Values.controllers }}
- {apiGroups: [""], resources: [nodes], verbs: [patch, delete]}
- {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes], verbs: [get]}
- {apiGroups: [""], resources: [namespaces, pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- /* For a Pod that cannot be evicted before an interruption's deadline. The controller also starts without this. */}}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch, delete]}
{{- /* For the Events on a Node that is being drained. The controller also starts without this. */}}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}
{{- if .Values.actuators.local.enabled }}
{{- /* Each local instance simulates a kubelet with this ServiceAccount. */}}
- {apiGroups: [""], resources: [nodes], verbs: [create]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
{{- end }}
{{- end }}
{{- end }}

{{/* In the release's namespace. */}}
{{- define "machinist.rules.own" -}}
{{- if not .Values.dryRun }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "machinist.leaseName" . | quote }}], verbs: [get, list, watch, update]}
{{- end }}
{{- if not (include "machinist.isCompanion" .) }}
- {apiGroups: [machinist.cluster.x-k8s.io], resources: [latenodewatches, nodetombstones], verbs: [list, watch]}
{{- end }}
{{- if has "machine" .Values.controllers }}
- {apiGroups: [machinist.cluster.x-k8s.io], resources: [latenodewatches, nodetombstones], verbs: [create, delete]}
- {apiGroups: [machinist.cluster.x-k8s.io], resources: [nodetombstones/status], verbs: [patch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}
{{- end }}

{{/* In kube-node-lease, where the local cluster's kubelets heartbeat. */}}
{{- define "machinist.rules.heartbeats" -}}
{{- if and .Values.localCluster (has "machine" .Values.controllers) }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, delete]}
{{- if .Values.actuators.local.enabled }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch]}
{{- end }}
{{- end }}
{{- end }}

{{/* In kube-system, for the bootstrap tokens of JoinConfigs. Their names are random. */}}
{{- define "machinist.rules.tokens" -}}
{{- if and .Values.localCluster .Values.joinConfigs (has "machine" .Values.controllers) }}
- {apiGroups: [""], resources: [secrets], verbs: [get, create, patch, delete]}
{{- end }}
{{- end }}

{{/* In kube-public. */}}
{{- define "machinist.rules.discovery" -}}
{{- if include "machinist.rules.tokens" . }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [list, watch]}
{{- end }}
{{- end }}
