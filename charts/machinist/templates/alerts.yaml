{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
{{- $ours := printf "namespace=%q, service=%q" $.Release.Namespace (include "machinist.name" $) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "machinist.metadata" (list $ .labels) | nindent 2 }}
spec:
  groups:
    - name: machinist
      rules:
        - alert: MachinistDeletionStuck
          expr: max by (namespace, step) (machinist_oldest_deletion_age_seconds{ {{- $ours -}} }) > {{ int .stuckDeletionSeconds }}
          labels: {severity: warning}
          annotations:
            summary: A Machine's deletion is stuck in the step {{ "{{ $labels.step }}" }}.
            description: Run `machinist status -A` to find the Machine, and `machinist status NAME` for the cause.
        - alert: MachinistUnregisteredMachines
          expr: max by (namespace) (machinist_unregistered_machines{ {{- $ours -}} }) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Machines are overdue to join their cluster, and have not been removed.
            description: Run `machinist status -A`. Their MachineDeployment or MachineSet says why they have not been deleted.
        - alert: MachinistUnhealthyMachines
          expr: max by (namespace) (machinist_unhealthy_machines{ {{- $ours -}} }) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Machines are unhealthy, and have not been repaired.
            description: Run `machinist status -A`. Either no MachineHealthCheck covers them, or their condition Replacing says what holds the repair.
        - alert: MachinistClusterUnreachable
          expr: max by (namespace) (machinist_clusters{ {{- $ours -}} , state="unreachable"}) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A workload cluster cannot be reached, so its Nodes cannot be drained or deleted.
            description: Run `machinist status -A` to see which cluster, and why.
        - alert: MachinistNotReconciling
          expr: absent(machinist_leader{ {{- $ours -}} } == 1)
          for: 5m
          labels: {severity: critical, namespace: {{ quote $.Release.Namespace }}}
          annotations:
            summary: No replica of machinist is reconciling.
            description: The last log line of a machinist Pod says why.
{{- end }}
{{- end }}
