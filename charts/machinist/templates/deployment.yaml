{{- include "machinist.checkValues" . }}
{{- $local := .Values.actuators.local }}
{{- $container := .Values.actuators.container }}
{{- $socket := and $container.enabled (hasPrefix "unix://" $container.engine) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "machinist.metadata" (list . dict) | nindent 2 }}
  annotations:
    # Tells the next upgrade which CRDs this one installed.
    machinist.cluster.x-k8s.io/crds: {{ include "machinist.crdSets" . | quote }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    rollingUpdate:
      # Two Pods must not share the local actuator's records.
      maxSurge: {{ ternary 0 1 $local.enabled }}
      maxUnavailable: {{ ternary 1 0 $local.enabled }}
  selector:
    matchLabels:
      {{- include "machinist.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "machinist.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "machinist.name" . | quote }}
      # A Service's variables would begin with MACHINIST_, as the flags' do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        # The image names the user, so that a cluster may assign another.
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        {{- if and $local.enabled $local.claimName }}
        fsGroup: 65532
        {{- end }}
        {{- if $socket }}
        supplementalGroups: [{{ int64 $container.socketGroup }}]
        {{- end }}
      containers:
        - name: machinist
          {{- with .Values.image }}
          image: {{ list (printf "%s:%s" .repository (.tag | default $.Chart.AppVersion)) .digest | compact | join "@" | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - run
            - --health-addr=:9440
            - --metrics-addr=:8080
            - --log-format={{ .Values.logFormat }}
            - --log-level={{ .Values.logLevel | default "info" }}
            - --controllers={{ join "," .Values.controllers }}
            {{- if .Values.dryRun }}
            - --dry-run
            {{- else }}
            - --leader-elect
            - --lease-name={{ include "machinist.name" . }}
            {{- end }}
            {{- with .Values.watchNamespace }}
            - --namespace={{ . }}
            {{- end }}
            {{- if .Values.ignoreUpstreamLease }}
            - --ignore-upstream-lease
            {{- end }}
            {{- with .Values.localCluster }}
            - --local-cluster={{ . }}
            {{- end }}
            {{- with include "machinist.actuators" . }}
            - --actuators={{ . }}
            {{- end }}
            {{- if $local.enabled }}
            - --local-state-dir=/var/lib/machinist/instances
            {{- end }}
            {{- if $container.enabled }}
            - --container-engine={{ ternary "unix:///run/machinist/docker.sock" $container.engine $socket }}
            - --container-namespaces={{ join "," $container.namespaces }}
            {{- end }}
            {{- range $flag, $value := include "machinist.cloudFlags" . | fromYaml }}
            {{- with $value }}
            - {{ printf "%s=%s" $flag . | quote }}
            {{- end }}
            {{- end }}
            {{- if .Values.actuators.azure.managedIdentity }}
            - --azure-managed-identity
            {{- end }}
            {{- with .Values.unregistered.timeout }}
            - --unregistered-timeout={{ . }}
            {{- end }}
            {{- with .Values.unregistered.policy }}
            - --unregistered-policy={{ . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: health, containerPort: 9440}
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          # Puts the line that says why it stopped into `kubectl describe pod`.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- if or $local.enabled $socket .Values.extraVolumeMounts }}
          volumeMounts:
            {{- if $local.enabled }}
            - {name: local-instances, mountPath: /var/lib/machinist}
            {{- end }}
            {{- if $socket }}
            - {name: docker-engine, mountPath: /run/machinist/docker.sock}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
      {{- if or $local.enabled $socket .Values.extraVolumes }}
      volumes:
        {{- if and $local.enabled $local.claimName }}
        - {name: local-instances, persistentVolumeClaim: {claimName: {{ quote $local.claimName }}}}
        {{- else if $local.enabled }}
        - {name: local-instances, emptyDir: {}}
        {{- end }}
        {{- if $socket }}
        - {name: docker-engine, hostPath: {type: Socket, path: {{ trimPrefix "unix://" $container.engine | quote }}}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "machinist.selector" . | nindent 14 }}
