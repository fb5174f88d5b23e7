# Written by hack/generate from the types in crates/api.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: clusters.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: Cluster
    plural: clusters
    shortNames:
    - cl
    singular: cluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="RemoteConnectionProbe")].status
      name: Connected
      type: string
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      priority: 10
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: A Kubernetes cluster that Machines join. Deleting it deletes its Machines.
        properties:
          spec:
            description: The cluster that is wanted. With no references, it is one that exists already.
            properties:
              availabilityGates:
                description: Further conditions that count towards Available.
                items:
                  description: A further condition that counts towards a summary such as `Ready`.
                  properties:
                    conditionType:
                      description: The type of the condition.
                      maxLength: 316
                      minLength: 1
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                    polarity:
                      description: "`Negative` if the condition is good when it is false. `Positive` by default."
                      enum:
                      - Positive
                      - Negative
                      type: string
                  required:
                  - conditionType
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - conditionType
                x-kubernetes-list-type: map
              clusterNetwork:
                description: The cluster's networks, for providers to read.
                properties:
                  apiServerPort:
                    description: The port that the API server binds.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  pods:
                    description: Where Pod addresses come from.
                    properties:
                      cidrBlocks:
                        description: The ranges, such as 10.0.0.0/16.
                        items:
                          maxLength: 43
                          minLength: 1
                          type: string
                        maxItems: 100
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: atomic
                        x-kubernetes-validations:
                        - message: each must be a CIDR, such as 10.0.0.0/16
                          rule: self.all(block, isCIDR(block))
                    required:
                    - cidrBlocks
                    type: object
                  serviceDomain:
                    description: The DNS domain of Services.
                    maxLength: 253
                    minLength: 1
                    type: string
                  services:
                    description: Where Service addresses come from.
                    properties:
                      cidrBlocks:
                        description: The ranges, such as 10.0.0.0/16.
                        items:
                          maxLength: 43
                          minLength: 1
                          type: string
                        maxItems: 100
                        minItems: 1
                        type: array
                        x-kubernetes-list-type: atomic
                        x-kubernetes-validations:
                        - message: each must be a CIDR, such as 10.0.0.0/16
                          rule: self.all(block, isCIDR(block))
                    required:
                    - cidrBlocks
                    type: object
                type: object
              controlPlaneEndpoint:
                description: Where the cluster's API server listens. Taken from a provider if not set.
                properties:
                  host:
                    description: Its name or IP address.
                    maxLength: 512
                    minLength: 1
                    type: string
                  port:
                    description: Its port.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                type: object
              controlPlaneRef:
                description: A control-plane provider's object.
                properties:
                  apiGroup:
                    description: The object's API group, without a version.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                    type: string
                  name:
                    description: The object's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
              infrastructureRef:
                description: An infrastructure provider's object for what the Machines share.
                properties:
                  apiGroup:
                    description: The object's API group, without a version.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                    type: string
                  name:
                    description: The object's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
              paused:
                description: Stops all work on the Cluster and its Machines, deletion included.
                type: boolean
              topology:
                description: A ClusterClass topology. Kept, and reported as unsupported.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-validations:
            - message: infrastructureRef cannot be removed
              rule: has(self.infrastructureRef) || !has(oldSelf.infrastructureRef)
            - message: controlPlaneRef cannot be removed
              rule: has(self.controlPlaneRef) || !has(oldSelf.controlPlaneRef)
          status:
            description: What is known of a Cluster.
            properties:
              conditions:
                description: The Cluster's state in detail, and what it is waiting for.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was worked out from.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              controlPlane:
                description: Counts of control-plane Machines. Kept, but not set.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              deprecated:
                description: Fields left over from v1beta1. Kept, but not set.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              failureDomains:
                description: The places that the infrastructure provider offers for Machines.
                items:
                  description: A zone, or the like.
                  properties:
                    attributes:
                      additionalProperties:
                        type: string
                      description: Whatever else the provider says about it.
                      type: object
                    controlPlane:
                      description: Whether it suits control-plane Machines.
                      type: boolean
                    name:
                      description: The name that Machines use for it.
                      maxLength: 256
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              initialization:
                description: Milestones of provisioning. They never go back.
                properties:
                  controlPlaneInitialized:
                    description: The control plane has come up.
                    type: boolean
                  infrastructureProvisioned:
                    description: What the Machines share exists, or there is nothing to share.
                    type: boolean
                type: object
              observedGeneration:
                description: The last generation that was reconciled without an error.
                format: int64
                minimum: 1.0
                type: integer
              phase:
                description: The Cluster's state in one word.
                enum:
                - Pending
                - Provisioning
                - Provisioned
                - Deleting
                - Failed
                - Unknown
                type: string
              workers:
                description: Counts of worker Machines. Kept, but not set.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
        required:
        - spec
        title: Cluster
        type: object
        x-kubernetes-validations:
        - message: the name is used as a label value, so it may have at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: machines.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: Machine
    plural: machines
    shortNames:
    - ma
    singular: machine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.nodeRef.name
      name: Node Name
      type: string
    - jsonPath: .spec.providerID
      name: Provider ID
      priority: 10
      type: string
    - jsonPath: .status.failureDomain
      name: Failure domain
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="UpToDate")].status
      name: Up-to-date
      type: string
    - jsonPath: .status.addresses[?(@.type=="InternalIP")].address
      name: Internal-IP
      priority: 10
      type: string
    - jsonPath: .status.addresses[?(@.type=="ExternalIP")].address
      name: External-IP
      priority: 10
      type: string
    - jsonPath: .status.nodeInfo.osImage
      name: OS-Image
      priority: 10
      type: string
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      priority: 10
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.version
      name: Version
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          A server that joins a Cluster as a Node. Deleting it drains the Node, removes
          the instance, then deletes the Node.
        properties:
          spec:
            description: The server that is wanted.
            properties:
              bootstrap:
                description: Where the data that turns the server into a Node comes from.
                properties:
                  configRef:
                    description: A bootstrap provider's object, which will name the Secret.
                    properties:
                      apiGroup:
                        description: The object's API group, without a version.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      kind:
                        description: The object's kind.
                        maxLength: 63
                        minLength: 1
                        pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                        type: string
                      name:
                        description: The object's name.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - apiGroup
                    - kind
                    - name
                    type: object
                  dataSecretName:
                    description: The Secret that holds the data. The empty string means that none is needed.
                    maxLength: 253
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set configRef or dataSecretName
                  rule: has(self.configRef) || has(self.dataSecretName)
              clusterName:
                description: The Cluster, in the same namespace, that this Machine joins.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a Machine cannot move to another Cluster
                  rule: self == oldSelf
              deletion:
                description: Limits on the steps of deletion.
                properties:
                  nodeDeletionTimeoutSeconds:
                    description: |-
                      For deleting the Node, from when the instance was seen gone. A NodeTombstone then takes over.
                      10 by default; 0 waits for ever.
                    format: int32
                    minimum: 0.0
                    type: integer
                  nodeDrainTimeoutSeconds:
                    description: For draining the Node, from when the drain began. Unset or 0 waits for ever.
                    format: int32
                    minimum: 0.0
                    type: integer
                  nodeVolumeDetachTimeoutSeconds:
                    description: For volumes to detach, from when that wait began. Unset or 0 waits for ever.
                    format: int32
                    minimum: 0.0
                    type: integer
                type: object
              failureDomain:
                description: The zone, or the like, to place the instance in.
                maxLength: 256
                minLength: 1
                type: string
              infrastructureRef:
                description: The object that describes the instance. Its kind picks the actuator.
                properties:
                  apiGroup:
                    description: The object's API group, without a version.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  kind:
                    description: The object's kind.
                    maxLength: 63
                    minLength: 1
                    pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                    type: string
                  name:
                    description: The object's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - apiGroup
                - kind
                - name
                type: object
              minReadySeconds:
                description: How long the Machine must be Ready before it is Available. 0 by default.
                format: int32
                minimum: 0.0
                type: integer
              providerID:
                description: The instance's ID. The controller sets it from what the actuator reports.
                maxLength: 512
                minLength: 1
                type: string
              readinessGates:
                description: Further conditions that count towards Ready.
                items:
                  description: A further condition that counts towards a summary such as `Ready`.
                  properties:
                    conditionType:
                      description: The type of the condition.
                      maxLength: 316
                      minLength: 1
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                    polarity:
                      description: "`Negative` if the condition is good when it is false. `Positive` by default."
                      enum:
                      - Positive
                      - Negative
                      type: string
                  required:
                  - conditionType
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - conditionType
                x-kubernetes-list-type: map
              taints:
                description: Taints to put on the Node.
                items:
                  description: A taint for the Machine's Node.
                  properties:
                    effect:
                      description: What it does to Pods that do not tolerate it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: The taint's key.
                      maxLength: 317
                      minLength: 1
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                      x-kubernetes-validations:
                      - message: this key is reserved for Kubernetes or Cluster API
                        rule: >-
                          self == 'node.kubernetes.io/out-of-service' ||
                          !(self.startsWith('node.kubernetes.io/') || self.startsWith('node.cloudprovider.kubernetes.io/') || self in
                          ['node.cluster.x-k8s.io/uninitialized', 'node.cluster.x-k8s.io/outdated-revision',
                          'node-role.kubernetes.io/master'])
                    propagation:
                      description: "`Always` keeps it on the Node. `OnInitialization` adds it once, for something else to remove."
                      enum:
                      - Always
                      - OnInitialization
                      type: string
                    value:
                      description: The taint's value.
                      maxLength: 63
                      minLength: 1
                      pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                      type: string
                  required:
                  - effect
                  - key
                  - propagation
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - key
                - effect
                x-kubernetes-list-type: map
              version:
                description: The Kubernetes version, for the providers to install.
                maxLength: 256
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: must be a full version, such as v1.34.3
                  rule: >-
                    self.matches(r'^v?(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$')
            required:
            - bootstrap
            - clusterName
            - infrastructureRef
            type: object
          status:
            description: What is known of a Machine.
            properties:
              addresses:
                description: The instance's addresses.
                items:
                  description: One way to reach an instance.
                  properties:
                    address:
                      description: The IP address or name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: What sort of address it is.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              certificatesExpiryDate:
                description: When a control-plane Machine's certificates expire.
                format: date-time
                type: string
              conditions:
                description: The Machine's state in detail, and what it is waiting for.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was worked out from.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deletion:
                description: When the steps of deletion that had to wait began.
                properties:
                  nodeDrainStartTime:
                    description: When the drain began.
                    format: date-time
                    type: string
                  waitForNodeVolumeDetachStartTime:
                    description: When the wait for volumes began.
                    format: date-time
                    type: string
                type: object
              deprecated:
                description: Fields left over from v1beta1. Kept, but not set.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              failureDomain:
                description: Where the instance was placed.
                maxLength: 256
                minLength: 1
                type: string
              initialization:
                description: Milestones of provisioning. They never go back.
                properties:
                  bootstrapDataSecretCreated:
                    description: The bootstrap provider has named its Secret.
                    type: boolean
                  infrastructureProvisioned:
                    description: The instance has been seen running.
                    type: boolean
                type: object
              lastUpdated:
                description: When the phase last changed.
                format: date-time
                type: string
              nodeInfo:
                description: What the Node says about its system.
                properties:
                  architecture:
                    type: string
                  bootID:
                    type: string
                  containerRuntimeVersion:
                    type: string
                  kernelVersion:
                    type: string
                  kubeProxyVersion:
                    type: string
                  kubeletVersion:
                    type: string
                  machineID:
                    type: string
                  operatingSystem:
                    type: string
                  osImage:
                    type: string
                  swap:
                    description: A Node's swap space.
                    properties:
                      capacity:
                        description: Its size in bytes.
                        format: int64
                        type: integer
                    type: object
                  systemUUID:
                    type: string
                type: object
              nodeRef:
                description: The Node that has the Machine's provider ID.
                properties:
                  name:
                    description: The Node's name.
                    maxLength: 253
                    minLength: 1
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              observedGeneration:
                description: The last generation that was reconciled without an error.
                format: int64
                minimum: 1.0
                type: integer
              phase:
                description: The Machine's state in one word.
                enum:
                - Pending
                - Provisioning
                - Provisioned
                - Running
                - Updating
                - Deleting
                - Deleted
                - Failed
                - Unknown
                type: string
            type: object
        required:
        - spec
        title: Machine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: machinesets.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: MachineSet
    plural: machinesets
    shortNames:
    - ms
    singular: machineset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.replicas
      name: Current
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: integer
    - jsonPath: .status.upToDateReplicas
      name: Up-to-date
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      priority: 10
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.template.spec.version
      name: Version
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: Keeps a number of Machines made from one template. Deleting it deletes them.
        properties:
          spec:
            description: The Machines that are wanted.
            properties:
              clusterName:
                description: The Cluster, in the same namespace, that the Machines join.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a group cannot move to another Cluster
                  rule: self == oldSelf
              deletion:
                description: Which Machines go in a scale-down.
                properties:
                  order:
                    description: >-
                      Decides between Machines that are otherwise alike. `Random`, the default, goes
                      by name.
                    enum:
                    - Random
                    - Newest
                    - Oldest
                    type: string
                type: object
              machineNaming:
                description: How new Machines are named.
                properties:
                  template:
                    description: >-
                      Text with `{{ .random }}` in it, and perhaps `{{ .cluster.name }}` and `{{
                      .machineSet.name }}`.
                    maxLength: 256
                    minLength: 1
                    type: string
                type: object
              replicas:
                description: |-
                  How many Machines there should be. If unset, the controller fills in the present size, or else 1, kept within
                  the autoscaler's bounds.
                format: int32
                type: integer
                x-kubernetes-validations:
                - message: must be from 0 to 5000
                  rule: self >= 0 && self <= 5000
              selector:
                description: >-
                  Which Machines belong. It must match the template's labels. If empty, the
                  controller fills it in.
                properties:
                  matchExpressions:
                    description: Further requirements.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                          type: string
                        values:
                          description: For `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have exactly these values.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              template:
                description: What each Machine is made from.
                properties:
                  metadata:
                    description: >-
                      Labels and annotations for each Machine, and for its infrastructure and
                      bootstrap objects.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    description: Each Machine's spec, except that its references name templates to clone.
                    properties:
                      bootstrap:
                        description: Where the data that turns the server into a Node comes from.
                        properties:
                          configRef:
                            description: A bootstrap provider's object, which will name the Secret.
                            properties:
                              apiGroup:
                                description: The object's API group, without a version.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              kind:
                                description: The object's kind.
                                maxLength: 63
                                minLength: 1
                                pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                                type: string
                              name:
                                description: The object's name.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            required:
                            - apiGroup
                            - kind
                            - name
                            type: object
                          dataSecretName:
                            description: The Secret that holds the data. The empty string means that none is needed.
                            maxLength: 253
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set configRef or dataSecretName
                          rule: has(self.configRef) || has(self.dataSecretName)
                      clusterName:
                        description: The Cluster, in the same namespace, that this Machine joins.
                        maxLength: 63
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: a Machine cannot move to another Cluster
                          rule: self == oldSelf
                      deletion:
                        description: Limits on the steps of deletion.
                        properties:
                          nodeDeletionTimeoutSeconds:
                            description: |-
                              For deleting the Node, from when the instance was seen gone. A NodeTombstone then takes over.
                              10 by default; 0 waits for ever.
                            format: int32
                            minimum: 0.0
                            type: integer
                          nodeDrainTimeoutSeconds:
                            description: For draining the Node, from when the drain began. Unset or 0 waits for ever.
                            format: int32
                            minimum: 0.0
                            type: integer
                          nodeVolumeDetachTimeoutSeconds:
                            description: For volumes to detach, from when that wait began. Unset or 0 waits for ever.
                            format: int32
                            minimum: 0.0
                            type: integer
                        type: object
                      failureDomain:
                        description: The zone, or the like, to place the instance in.
                        maxLength: 256
                        minLength: 1
                        type: string
                      infrastructureRef:
                        description: The object that describes the instance. Its kind picks the actuator.
                        properties:
                          apiGroup:
                            description: The object's API group, without a version.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          kind:
                            description: The object's kind.
                            maxLength: 63
                            minLength: 1
                            pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                            type: string
                          name:
                            description: The object's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - apiGroup
                        - kind
                        - name
                        type: object
                      minReadySeconds:
                        description: How long the Machine must be Ready before it is Available. 0 by default.
                        format: int32
                        minimum: 0.0
                        type: integer
                      providerID:
                        description: The instance's ID. The controller sets it from what the actuator reports.
                        maxLength: 512
                        minLength: 1
                        type: string
                      readinessGates:
                        description: Further conditions that count towards Ready.
                        items:
                          description: A further condition that counts towards a summary such as `Ready`.
                          properties:
                            conditionType:
                              description: The type of the condition.
                              maxLength: 316
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                            polarity:
                              description: "`Negative` if the condition is good when it is false. `Positive` by default."
                              enum:
                              - Positive
                              - Negative
                              type: string
                          required:
                          - conditionType
                          type: object
                        maxItems: 32
                        type: array
                        x-kubernetes-list-map-keys:
                        - conditionType
                        x-kubernetes-list-type: map
                      taints:
                        description: Taints to put on the Node.
                        items:
                          description: A taint for the Machine's Node.
                          properties:
                            effect:
                              description: What it does to Pods that do not tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The taint's key.
                              maxLength: 317
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                              x-kubernetes-validations:
                              - message: this key is reserved for Kubernetes or Cluster API
                                rule: >-
                                  self == 'node.kubernetes.io/out-of-service' ||
                                  !(self.startsWith('node.kubernetes.io/') || self.startsWith('node.cloudprovider.kubernetes.io/') || self in
                                  ['node.cluster.x-k8s.io/uninitialized', 'node.cluster.x-k8s.io/outdated-revision',
                                  'node-role.kubernetes.io/master'])
                            propagation:
                              description: "`Always` keeps it on the Node. `OnInitialization` adds it once, for something else to remove."
                              enum:
                              - Always
                              - OnInitialization
                              type: string
                            value:
                              description: The taint's value.
                              maxLength: 63
                              minLength: 1
                              pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                              type: string
                          required:
                          - effect
                          - key
                          - propagation
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-list-map-keys:
                        - key
                        - effect
                        x-kubernetes-list-type: map
                      version:
                        description: The Kubernetes version, for the providers to install.
                        maxLength: 256
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: must be a full version, such as v1.34.3
                          rule: >-
                            self.matches(r'^v?(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$')
                    required:
                    - bootstrap
                    - clusterName
                    - infrastructureRef
                    type: object
                required:
                - spec
                type: object
            required:
            - clusterName
            - template
            type: object
          status:
            description: What is known of a group's Machines.
            properties:
              availableReplicas:
                description: How many of them are `Available`.
                format: int32
                type: integer
              conditions:
                description: The group's state in detail, and what it is waiting for.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was worked out from.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deprecated:
                description: Fields left over from v1beta1. Kept, but not set.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              observedGeneration:
                description: The last generation that was reconciled without an error.
                format: int64
                minimum: 1.0
                type: integer
              readyReplicas:
                description: How many of them are `Ready`.
                format: int32
                type: integer
              replicas:
                description: How many Machines there are, with those that are being deleted.
                format: int32
                type: integer
              selector:
                description: The selector as text, for the scale subresource.
                maxLength: 4096
                minLength: 1
                type: string
              upToDateReplicas:
                description: How many of them are `UpToDate`.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: MachineSet
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: machinedeployments.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: MachineDeployment
    plural: machinedeployments
    shortNames:
    - md
    singular: machinedeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.replicas
      name: Current
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: integer
    - jsonPath: .status.upToDateReplicas
      name: Up-to-date
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Paused")].status
      name: Paused
      priority: 10
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.template.spec.version
      name: Version
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: >-
          Keeps a number of Machines, and replaces them when its template changes.
          Deleting it deletes them.
        properties:
          spec:
            description: The Machines that are wanted, and how to get from one template to the next.
            properties:
              clusterName:
                description: The Cluster, in the same namespace, that the Machines join.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: a group cannot move to another Cluster
                  rule: self == oldSelf
              deletion:
                description: Which Machines go in a scale-down.
                properties:
                  order:
                    description: >-
                      Decides between Machines that are otherwise alike. `Random`, the default, goes
                      by name.
                    enum:
                    - Random
                    - Newest
                    - Oldest
                    type: string
                type: object
              machineNaming:
                description: How new Machines are named.
                properties:
                  template:
                    description: >-
                      Text with `{{ .random }}` in it, and perhaps `{{ .cluster.name }}` and `{{
                      .machineSet.name }}`.
                    maxLength: 256
                    minLength: 1
                    type: string
                type: object
              paused:
                description: Stops rollouts. The group still scales.
                type: boolean
              remediation:
                description: Limits on replacing Machines that have failed.
                properties:
                  maxInFlight:
                    description: >-
                      How many Machines of a MachineSet may be in replacement at once. A percentage
                      is rounded up. All by default.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a count such as 2, or a percentage such as 25%
                      rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]+%$')"
                type: object
              replicas:
                description: |-
                  How many Machines there should be. If unset, the controller fills in the present size, or else 1, kept within
                  the autoscaler's bounds.
                format: int32
                type: integer
                x-kubernetes-validations:
                - message: must be from 0 to 5000
                  rule: self >= 0 && self <= 5000
              rollout:
                description: When and how Machines are exchanged for new ones.
                properties:
                  after:
                    description: >-
                      Once this time has passed, MachineSets that are older than it are replaced,
                      even if the template is the same.
                    format: date-time
                    type: string
                  strategy:
                    description: "`RollingUpdate` by default."
                    properties:
                      rollingUpdate:
                        description: The pace of a `RollingUpdate`.
                        properties:
                          maxSurge:
                            description: >-
                              How many Machines there may be beyond `replicas`. A percentage is rounded up. 1
                              by default.
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: must be a count such as 2, or a percentage such as 25%
                              rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]+%$')"
                          maxUnavailable:
                            description: >-
                              How many fewer than `replicas` may be available. A percentage is rounded down.
                              0 by default.
                            x-kubernetes-int-or-string: true
                            x-kubernetes-validations:
                            - message: must be a count such as 2, or a percentage such as 25%
                              rule: "type(self) == int ? self >= 0 : self.matches('^[0-9]+%$')"
                        type: object
                        x-kubernetes-validations:
                        - message: maxSurge and maxUnavailable cannot both be 0
                          rule: "!has(self.maxSurge) || self.maxSurge != 0 || has(self.maxUnavailable) && self.maxUnavailable != 0"
                      type:
                        description: "`RollingUpdate` deletes old Machines itself. `OnDelete` waits for someone else to."
                        enum:
                        - RollingUpdate
                        - OnDelete
                        type: string
                    required:
                    - type
                    type: object
                type: object
              selector:
                description: >-
                  Which Machines belong. It must match the template's labels. If empty, the
                  controller fills it in.
                properties:
                  matchExpressions:
                    description: Further requirements.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                          type: string
                        values:
                          description: For `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have exactly these values.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              template:
                description: What each Machine is made from.
                properties:
                  metadata:
                    description: >-
                      Labels and annotations for each Machine, and for its infrastructure and
                      bootstrap objects.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    description: Each Machine's spec, except that its references name templates to clone.
                    properties:
                      bootstrap:
                        description: Where the data that turns the server into a Node comes from.
                        properties:
                          configRef:
                            description: A bootstrap provider's object, which will name the Secret.
                            properties:
                              apiGroup:
                                description: The object's API group, without a version.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                              kind:
                                description: The object's kind.
                                maxLength: 63
                                minLength: 1
                                pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                                type: string
                              name:
                                description: The object's name.
                                maxLength: 253
                                minLength: 1
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                            required:
                            - apiGroup
                            - kind
                            - name
                            type: object
                          dataSecretName:
                            description: The Secret that holds the data. The empty string means that none is needed.
                            maxLength: 253
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: set configRef or dataSecretName
                          rule: has(self.configRef) || has(self.dataSecretName)
                      clusterName:
                        description: The Cluster, in the same namespace, that this Machine joins.
                        maxLength: 63
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: a Machine cannot move to another Cluster
                          rule: self == oldSelf
                      deletion:
                        description: Limits on the steps of deletion.
                        properties:
                          nodeDeletionTimeoutSeconds:
                            description: |-
                              For deleting the Node, from when the instance was seen gone. A NodeTombstone then takes over.
                              10 by default; 0 waits for ever.
                            format: int32
                            minimum: 0.0
                            type: integer
                          nodeDrainTimeoutSeconds:
                            description: For draining the Node, from when the drain began. Unset or 0 waits for ever.
                            format: int32
                            minimum: 0.0
                            type: integer
                          nodeVolumeDetachTimeoutSeconds:
                            description: For volumes to detach, from when that wait began. Unset or 0 waits for ever.
                            format: int32
                            minimum: 0.0
                            type: integer
                        type: object
                      failureDomain:
                        description: The zone, or the like, to place the instance in.
                        maxLength: 256
                        minLength: 1
                        type: string
                      infrastructureRef:
                        description: The object that describes the instance. Its kind picks the actuator.
                        properties:
                          apiGroup:
                            description: The object's API group, without a version.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                          kind:
                            description: The object's kind.
                            maxLength: 63
                            minLength: 1
                            pattern: ^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$
                            type: string
                          name:
                            description: The object's name.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - apiGroup
                        - kind
                        - name
                        type: object
                      minReadySeconds:
                        description: How long the Machine must be Ready before it is Available. 0 by default.
                        format: int32
                        minimum: 0.0
                        type: integer
                      providerID:
                        description: The instance's ID. The controller sets it from what the actuator reports.
                        maxLength: 512
                        minLength: 1
                        type: string
                      readinessGates:
                        description: Further conditions that count towards Ready.
                        items:
                          description: A further condition that counts towards a summary such as `Ready`.
                          properties:
                            conditionType:
                              description: The type of the condition.
                              maxLength: 316
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                            polarity:
                              description: "`Negative` if the condition is good when it is false. `Positive` by default."
                              enum:
                              - Positive
                              - Negative
                              type: string
                          required:
                          - conditionType
                          type: object
                        maxItems: 32
                        type: array
                        x-kubernetes-list-map-keys:
                        - conditionType
                        x-kubernetes-list-type: map
                      taints:
                        description: Taints to put on the Node.
                        items:
                          description: A taint for the Machine's Node.
                          properties:
                            effect:
                              description: What it does to Pods that do not tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The taint's key.
                              maxLength: 317
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                              x-kubernetes-validations:
                              - message: this key is reserved for Kubernetes or Cluster API
                                rule: >-
                                  self == 'node.kubernetes.io/out-of-service' ||
                                  !(self.startsWith('node.kubernetes.io/') || self.startsWith('node.cloudprovider.kubernetes.io/') || self in
                                  ['node.cluster.x-k8s.io/uninitialized', 'node.cluster.x-k8s.io/outdated-revision',
                                  'node-role.kubernetes.io/master'])
                            propagation:
                              description: "`Always` keeps it on the Node. `OnInitialization` adds it once, for something else to remove."
                              enum:
                              - Always
                              - OnInitialization
                              type: string
                            value:
                              description: The taint's value.
                              maxLength: 63
                              minLength: 1
                              pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                              type: string
                          required:
                          - effect
                          - key
                          - propagation
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-list-map-keys:
                        - key
                        - effect
                        x-kubernetes-list-type: map
                      version:
                        description: The Kubernetes version, for the providers to install.
                        maxLength: 256
                        minLength: 1
                        type: string
                        x-kubernetes-validations:
                        - message: must be a full version, such as v1.34.3
                          rule: >-
                            self.matches(r'^v?(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(-[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$')
                    required:
                    - bootstrap
                    - clusterName
                    - infrastructureRef
                    type: object
                required:
                - spec
                type: object
            required:
            - clusterName
            - template
            type: object
          status:
            description: What is known of a MachineDeployment.
            properties:
              availableReplicas:
                description: How many of them are `Available`.
                format: int32
                type: integer
              conditions:
                description: The group's state in detail, and what it is waiting for.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was worked out from.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deprecated:
                description: Fields left over from v1beta1. Kept, but not set.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              observedGeneration:
                description: The last generation that was reconciled without an error.
                format: int64
                minimum: 1.0
                type: integer
              phase:
                description: The group's state in one word.
                enum:
                - ScalingUp
                - ScalingDown
                - Running
                - Failed
                - Unknown
                type: string
              readyReplicas:
                description: How many of them are `Ready`.
                format: int32
                type: integer
              replicas:
                description: How many Machines there are, with those that are being deleted.
                format: int32
                type: integer
              selector:
                description: The selector as text, for the scale subresource.
                maxLength: 4096
                minLength: 1
                type: string
              upToDateReplicas:
                description: How many of them are `UpToDate`.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: MachineDeployment
        type: object
        x-kubernetes-validations:
        - message: the name is used as a label value, so it may have at most 63 characters
          rule: self.metadata.name.size() <= 63
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: machinepools.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: MachinePool
    plural: machinepools
    shortNames:
    - mp
    singular: machinepool
  scope: Namespaced
  versions:
  - name: v1beta2
    schema:
      openAPIV3Schema:
        description: "Not reconciled by machinist: creating one does nothing. It is served because other tools list it."
        properties:
          spec:
            description: Kept as it is, and ignored.
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: Kept as it is, and ignored.
            type: object
            x-kubernetes-preserve-unknown-fields: true
        required:
        - spec
        title: MachinePool
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: machinedrainrules.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: MachineDrainRule
    plural: machinedrainrules
    singular: machinedrainrule
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.drain.behavior
      name: Behavior
      type: string
    - jsonPath: .spec.drain.order
      name: Order
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: Changes how some Pods are drained from the Machines of its namespace.
        properties:
          spec:
            description: >-
              What to do with which Pods. Of the rules that match a Pod, the first by name
              counts.
            properties:
              drain:
                description: What to do.
                properties:
                  behavior:
                    description: "`Drain` evicts it, `Skip` leaves it, and `WaitCompleted` waits for it to end by itself."
                    enum:
                    - Drain
                    - Skip
                    - WaitCompleted
                    type: string
                  order:
                    description: Pods are evicted once those of every lower order have gone. 0 by default.
                    format: int32
                    type: integer
                required:
                - behavior
                type: object
                x-kubernetes-validations:
                - message: order goes only with the behavior Drain
                  rule: "!has(self.order) || self.behavior == 'Drain'"
              machines:
                description: The rule applies to Machines that match any entry. To all, if there is none.
                items:
                  description: Machines that match both selectors.
                  properties:
                    clusterSelector:
                      description: On its Cluster's labels.
                      properties:
                        matchExpressions:
                          description: Further requirements.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                                type: string
                              values:
                                description: For `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    selector:
                      description: On the Machine's labels.
                      properties:
                        matchExpressions:
                          description: Further requirements.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                                type: string
                              values:
                                description: For `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
              pods:
                description: The rule applies to Pods that match any entry. To all, if there is none.
                items:
                  description: Pods that match both selectors.
                  properties:
                    namespaceSelector:
                      description: On its namespace's labels.
                      properties:
                        matchExpressions:
                          description: Further requirements.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                                type: string
                              values:
                                description: For `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    selector:
                      description: On the Pod's labels.
                      properties:
                        matchExpressions:
                          description: Further requirements.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: The label's key.
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                                type: string
                              values:
                                description: For `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-type: atomic
            required:
            - drain
            type: object
        required:
        - spec
        title: MachineDrainRule
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: localmachines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: LocalMachine
    plural: localmachines
    singular: localmachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.providerID
      name: Provider ID
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A process beside the controller that acts as a kubelet and runs no containers.
          For trying and testing.
        properties:
          spec:
            description: >-
              How the process behaves. It is read once, when the process starts, and cannot
              say what to run.
            properties:
              bootSeconds:
                description: How long the instance waits before it registers its Node. 0 by default.
                format: int32
                maximum: 86400.0
                minimum: 0.0
                type: integer
              providerID:
                description: The instance's ID. The controller sets it, and never picks an instance by it.
                maxLength: 512
                minLength: 1
                type: string
              shutdownSeconds:
                description: How long the instance takes to stop when asked. 0 by default.
                format: int32
                maximum: 86400.0
                minimum: 0.0
                type: integer
            type: object
          status:
            description: What is known of a built-in actuator's instance.
            properties:
              addresses:
                description: The instance's addresses.
                items:
                  description: One way to reach an instance.
                  properties:
                    address:
                      description: The IP address or name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: What sort of address it is.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                description: "`Ready` says whether the instance runs, and if not, why."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was worked out from.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              initialization:
                description: Milestones of provisioning. They never go back.
                properties:
                  provisioned:
                    description: The instance has been seen running.
                    type: boolean
                type: object
            type: object
        required:
        - spec
        title: LocalMachine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: localmachinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: LocalMachineTemplate
    plural: localmachinetemplates
    singular: localmachinetemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What a MachineSet or MachineDeployment clones its LocalMachines from.
        properties:
          spec:
            description: What a group's LocalMachines are cloned from.
            properties:
              template:
                description: The LocalMachine to clone.
                properties:
                  metadata:
                    description: Labels and annotations for each clone.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    description: Each clone's spec. It cannot be changed, because that would roll nothing out.
                    properties:
                      bootSeconds:
                        description: How long the instance waits before it registers its Node. 0 by default.
                        format: int32
                        maximum: 86400.0
                        minimum: 0.0
                        type: integer
                      providerID:
                        description: The instance's ID. The controller sets it, and never picks an instance by it.
                        maxLength: 512
                        minLength: 1
                        type: string
                      shutdownSeconds:
                        description: How long the instance takes to stop when asked. 0 by default.
                        format: int32
                        maximum: 86400.0
                        minimum: 0.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: "a template cannot be changed: make a new one, and point the group at it"
                      rule: self == oldSelf
                required:
                - spec
                type: object
            required:
            - template
            type: object
          status:
            description: What is known of the instances that a built-in template makes.
            properties:
              capacity:
                additionalProperties:
                  type: string
                description: >-
                  The resources of each one's Node. The autoscaler reads them to scale a group up
                  from zero.
                type: object
              nodeInfo:
                description: What each one's Node runs on. The autoscaler reads this too.
                properties:
                  architecture:
                    description: Such as `amd64` or `arm64`.
                    type: string
                  operatingSystem:
                    description: Such as `linux`.
                    type: string
                type: object
            type: object
        required:
        - spec
        title: LocalMachineTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: containermachines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: ContainerMachine
    plural: containermachines
    singular: containermachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.image
      name: Image
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.providerID
      name: Provider ID
      priority: 10
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A privileged container that runs systemd and a kubelet, as kind's nodes do. It
          is root on its Docker Engine's host.
        properties:
          spec:
            description: What the container is made of. It is read once, when the container is made.
            properties:
              image:
                description: |-
                  A node image for kind, which is pulled if the engine lacks it. By default `kindest/node`, with the Machine's
                  version as its tag.
                maxLength: 512
                pattern: ^[a-zA-Z0-9]([.:/@]?[-a-zA-Z0-9_])*$
                type: string
              kindCluster:
                description: >-
                  The kind cluster to count the container in, so that `kind load` and `kind
                  delete cluster` reach it.
                maxLength: 253
                pattern: ^[a-zA-Z0-9][-a-zA-Z0-9_.]*$
                type: string
              network:
                description: The Docker network on which the cluster's nodes are. `kind` by default.
                maxLength: 253
                pattern: ^[a-zA-Z0-9][-a-zA-Z0-9_.]*$
                type: string
                x-kubernetes-validations:
                - message: a node would take over its host's network
                  rule: self != 'host'
              providerID:
                description: The instance's ID. The controller sets it, and never picks an instance by it.
                maxLength: 512
                minLength: 1
                type: string
            type: object
          status:
            description: What is known of a built-in actuator's instance.
            properties:
              addresses:
                description: The instance's addresses.
                items:
                  description: One way to reach an instance.
                  properties:
                    address:
                      description: The IP address or name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: What sort of address it is.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                description: "`Ready` says whether the instance runs, and if not, why."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was worked out from.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              initialization:
                description: Milestones of provisioning. They never go back.
                properties:
                  provisioned:
                    description: The instance has been seen running.
                    type: boolean
                type: object
            type: object
        required:
        - spec
        title: ContainerMachine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: containermachinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: ContainerMachineTemplate
    plural: containermachinetemplates
    singular: containermachinetemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What a MachineSet or MachineDeployment clones its ContainerMachines from.
        properties:
          spec:
            description: What a group's ContainerMachines are cloned from.
            properties:
              template:
                description: The ContainerMachine to clone.
                properties:
                  metadata:
                    description: Labels and annotations for each clone.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    description: Each clone's spec. It cannot be changed, because that would roll nothing out.
                    properties:
                      image:
                        description: |-
                          A node image for kind, which is pulled if the engine lacks it. By default `kindest/node`, with the Machine's
                          version as its tag.
                        maxLength: 512
                        pattern: ^[a-zA-Z0-9]([.:/@]?[-a-zA-Z0-9_])*$
                        type: string
                      kindCluster:
                        description: >-
                          The kind cluster to count the container in, so that `kind load` and `kind
                          delete cluster` reach it.
                        maxLength: 253
                        pattern: ^[a-zA-Z0-9][-a-zA-Z0-9_.]*$
                        type: string
                      network:
                        description: The Docker network on which the cluster's nodes are. `kind` by default.
                        maxLength: 253
                        pattern: ^[a-zA-Z0-9][-a-zA-Z0-9_.]*$
                        type: string
                        x-kubernetes-validations:
                        - message: a node would take over its host's network
                          rule: self != 'host'
                      providerID:
                        description: The instance's ID. The controller sets it, and never picks an instance by it.
                        maxLength: 512
                        minLength: 1
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: "a template cannot be changed: make a new one, and point the group at it"
                      rule: self == oldSelf
                required:
                - spec
                type: object
            required:
            - template
            type: object
          status:
            description: What is known of the instances that a built-in template makes.
            properties:
              capacity:
                additionalProperties:
                  type: string
                description: >-
                  The resources of each one's Node. The autoscaler reads them to scale a group up
                  from zero.
                type: object
              nodeInfo:
                description: What each one's Node runs on. The autoscaler reads this too.
                properties:
                  architecture:
                    description: Such as `amd64` or `arm64`.
                    type: string
                  operatingSystem:
                    description: Such as `linux`.
                    type: string
                type: object
            type: object
        required:
        - spec
        title: ContainerMachineTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: ec2machines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: EC2Machine
    plural: ec2machines
    singular: ec2machine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.instanceType
      name: Type
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.providerID
      name: Provider ID
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An instance on Amazon EC2.
        properties:
          spec:
            description: What the instance is made of. Only `credentialsSecretName` can be changed.
            properties:
              credentialsSecretName:
                description: |-
                  A Secret in this namespace with `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and perhaps `AWS_SESSION_TOKEN`.
                  Without it the controller's own credentials are used, if this namespace may use them.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              imageID:
                description: The AMI.
                maxLength: 64
                pattern: ^ami-[0-9a-f]+$
                type: string
              instanceProfile:
                description: The name or ARN of an IAM instance profile.
                maxLength: 2048
                minLength: 1
                type: string
              instanceType:
                description: Such as `m7g.large`.
                maxLength: 64
                pattern: ^[a-z0-9][-a-z0-9]*\.[-a-z0-9]+$
                type: string
              keyName:
                description: The key pair for SSH.
                maxLength: 255
                minLength: 1
                type: string
              metadataHopLimit:
                description: |-
                  How many hops an answer of the metadata service survives. The default of 1 keeps the instance's role and its
                  user data from Pods that are not on the host's network. IMDSv2 is always required.
                format: int32
                maximum: 64.0
                minimum: 1.0
                type: integer
              providerID:
                description: The instance's ID. The controller sets it, and never picks an instance by it.
                maxLength: 512
                minLength: 1
                type: string
              publicIP:
                description: Whether it gets a public IPv4 address. By default the subnet decides.
                type: boolean
              region:
                description: Such as `eu-west-1`.
                maxLength: 32
                pattern: ^[a-z]+(-[a-z]+)+-[0-9]+$
                type: string
              rootVolume:
                description: >-
                  What to change of the image's root volume. Every volume of the image is deleted
                  with the instance.
                properties:
                  encrypted:
                    description: Whether it is encrypted. Naming a key implies that.
                    type: boolean
                  iops:
                    description: Operations each second.
                    format: int32
                    minimum: 1.0
                    type: integer
                  kmsKeyID:
                    description: The KMS key to encrypt it with.
                    maxLength: 2048
                    minLength: 1
                    type: string
                  sizeGiB:
                    description: No less than the image's own.
                    format: int32
                    minimum: 1.0
                    type: integer
                  throughput:
                    description: MiB each second.
                    format: int32
                    minimum: 1.0
                    type: integer
                  type:
                    description: Such as `gp3`.
                    maxLength: 32
                    minLength: 1
                    type: string
                type: object
              securityGroupIDs:
                description: By default, the default group of the subnet's VPC.
                items:
                  maxLength: 64
                  pattern: ^sg-[0-9a-f]+$
                  type: string
                maxItems: 16
                type: array
              spot:
                description: >-
                  If present, even empty, it is a spot instance, and is terminated when EC2 takes
                  it back.
                properties:
                  maxPrice:
                    description: >-
                      The most to pay for an hour, in US dollars, such as `"0.05"`. By default the
                      regular price.
                    maxLength: 16
                    pattern: ^[0-9]+(\.[0-9]+)?$
                    type: string
                type: object
              subnetID:
                description: The subnet, which also decides the zone.
                maxLength: 64
                pattern: ^subnet-[0-9a-f]+$
                type: string
              tags:
                additionalProperties:
                  maxLength: 256
                  type: string
                description: Tags for the instance, its volumes and its interface.
                maxProperties: 40
                type: object
            required:
            - imageID
            - instanceType
            - region
            - subnetID
            type: object
            x-kubernetes-validations:
            - message: "imageID cannot be changed: replace the Machine"
              rule: "has(self.imageID) ? has(oldSelf.imageID) && self.imageID == oldSelf.imageID : !has(oldSelf.imageID)"
            - message: "instanceProfile cannot be changed: replace the Machine"
              rule: "has(self.instanceProfile) ? has(oldSelf.instanceProfile) && self.instanceProfile == oldSelf.instanceProfile : !has(oldSelf.instanceProfile)"
            - message: "instanceType cannot be changed: replace the Machine"
              rule: "has(self.instanceType) ? has(oldSelf.instanceType) && self.instanceType == oldSelf.instanceType : !has(oldSelf.instanceType)"
            - message: "keyName cannot be changed: replace the Machine"
              rule: "has(self.keyName) ? has(oldSelf.keyName) && self.keyName == oldSelf.keyName : !has(oldSelf.keyName)"
            - message: "metadataHopLimit cannot be changed: replace the Machine"
              rule: "has(self.metadataHopLimit) ? has(oldSelf.metadataHopLimit) && self.metadataHopLimit == oldSelf.metadataHopLimit : !has(oldSelf.metadataHopLimit)"
            - message: "publicIP cannot be changed: replace the Machine"
              rule: "has(self.publicIP) ? has(oldSelf.publicIP) && self.publicIP == oldSelf.publicIP : !has(oldSelf.publicIP)"
            - message: "region cannot be changed: replace the Machine"
              rule: "has(self.region) ? has(oldSelf.region) && self.region == oldSelf.region : !has(oldSelf.region)"
            - message: "rootVolume cannot be changed: replace the Machine"
              rule: "has(self.rootVolume) ? has(oldSelf.rootVolume) && self.rootVolume == oldSelf.rootVolume : !has(oldSelf.rootVolume)"
            - message: "securityGroupIDs cannot be changed: replace the Machine"
              rule: "has(self.securityGroupIDs) ? has(oldSelf.securityGroupIDs) && self.securityGroupIDs == oldSelf.securityGroupIDs : !has(oldSelf.securityGroupIDs)"
            - message: "spot cannot be changed: replace the Machine"
              rule: "has(self.spot) ? has(oldSelf.spot) && self.spot == oldSelf.spot : !has(oldSelf.spot)"
            - message: "subnetID cannot be changed: replace the Machine"
              rule: "has(self.subnetID) ? has(oldSelf.subnetID) && self.subnetID == oldSelf.subnetID : !has(oldSelf.subnetID)"
            - message: "tags cannot be changed: replace the Machine"
              rule: "has(self.tags) ? has(oldSelf.tags) && self.tags == oldSelf.tags : !has(oldSelf.tags)"
          status:
            description: What is known of a built-in actuator's instance.
            properties:
              addresses:
                description: The instance's addresses.
                items:
                  description: One way to reach an instance.
                  properties:
                    address:
                      description: The IP address or name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: What sort of address it is.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                description: "`Ready` says whether the instance runs, and if not, why."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was worked out from.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              initialization:
                description: Milestones of provisioning. They never go back.
                properties:
                  provisioned:
                    description: The instance has been seen running.
                    type: boolean
                type: object
            type: object
        required:
        - spec
        title: Ec2Machine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: ec2machinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: EC2MachineTemplate
    plural: ec2machinetemplates
    singular: ec2machinetemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What a MachineSet or MachineDeployment clones its EC2Machines from.
        properties:
          spec:
            description: What a group's EC2Machines are cloned from.
            properties:
              template:
                description: The EC2Machine to clone.
                properties:
                  metadata:
                    description: Labels and annotations for each clone.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    description: Each clone's spec. It cannot be changed, because that would roll nothing out.
                    properties:
                      credentialsSecretName:
                        description: |-
                          A Secret in this namespace with `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and perhaps `AWS_SESSION_TOKEN`.
                          Without it the controller's own credentials are used, if this namespace may use them.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      imageID:
                        description: The AMI.
                        maxLength: 64
                        pattern: ^ami-[0-9a-f]+$
                        type: string
                      instanceProfile:
                        description: The name or ARN of an IAM instance profile.
                        maxLength: 2048
                        minLength: 1
                        type: string
                      instanceType:
                        description: Such as `m7g.large`.
                        maxLength: 64
                        pattern: ^[a-z0-9][-a-z0-9]*\.[-a-z0-9]+$
                        type: string
                      keyName:
                        description: The key pair for SSH.
                        maxLength: 255
                        minLength: 1
                        type: string
                      metadataHopLimit:
                        description: |-
                          How many hops an answer of the metadata service survives. The default of 1 keeps the instance's role and its
                          user data from Pods that are not on the host's network. IMDSv2 is always required.
                        format: int32
                        maximum: 64.0
                        minimum: 1.0
                        type: integer
                      providerID:
                        description: The instance's ID. The controller sets it, and never picks an instance by it.
                        maxLength: 512
                        minLength: 1
                        type: string
                      publicIP:
                        description: Whether it gets a public IPv4 address. By default the subnet decides.
                        type: boolean
                      region:
                        description: Such as `eu-west-1`.
                        maxLength: 32
                        pattern: ^[a-z]+(-[a-z]+)+-[0-9]+$
                        type: string
                      rootVolume:
                        description: >-
                          What to change of the image's root volume. Every volume of the image is deleted
                          with the instance.
                        properties:
                          encrypted:
                            description: Whether it is encrypted. Naming a key implies that.
                            type: boolean
                          iops:
                            description: Operations each second.
                            format: int32
                            minimum: 1.0
                            type: integer
                          kmsKeyID:
                            description: The KMS key to encrypt it with.
                            maxLength: 2048
                            minLength: 1
                            type: string
                          sizeGiB:
                            description: No less than the image's own.
                            format: int32
                            minimum: 1.0
                            type: integer
                          throughput:
                            description: MiB each second.
                            format: int32
                            minimum: 1.0
                            type: integer
                          type:
                            description: Such as `gp3`.
                            maxLength: 32
                            minLength: 1
                            type: string
                        type: object
                      securityGroupIDs:
                        description: By default, the default group of the subnet's VPC.
                        items:
                          maxLength: 64
                          pattern: ^sg-[0-9a-f]+$
                          type: string
                        maxItems: 16
                        type: array
                      spot:
                        description: >-
                          If present, even empty, it is a spot instance, and is terminated when EC2 takes
                          it back.
                        properties:
                          maxPrice:
                            description: >-
                              The most to pay for an hour, in US dollars, such as `"0.05"`. By default the
                              regular price.
                            maxLength: 16
                            pattern: ^[0-9]+(\.[0-9]+)?$
                            type: string
                        type: object
                      subnetID:
                        description: The subnet, which also decides the zone.
                        maxLength: 64
                        pattern: ^subnet-[0-9a-f]+$
                        type: string
                      tags:
                        additionalProperties:
                          maxLength: 256
                          type: string
                        description: Tags for the instance, its volumes and its interface.
                        maxProperties: 40
                        type: object
                    required:
                    - imageID
                    - instanceType
                    - region
                    - subnetID
                    type: object
                    x-kubernetes-validations:
                    - message: "a template cannot be changed: make a new one, and point the group at it"
                      rule: self == oldSelf
                required:
                - spec
                type: object
            required:
            - template
            type: object
          status:
            description: What is known of the instances that a built-in template makes.
            properties:
              capacity:
                additionalProperties:
                  type: string
                description: >-
                  The resources of each one's Node. The autoscaler reads them to scale a group up
                  from zero.
                type: object
              nodeInfo:
                description: What each one's Node runs on. The autoscaler reads this too.
                properties:
                  architecture:
                    description: Such as `amd64` or `arm64`.
                    type: string
                  operatingSystem:
                    description: Such as `linux`.
                    type: string
                type: object
            type: object
        required:
        - spec
        title: Ec2MachineTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: azurevirtualmachines.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: AzureVirtualMachine
    plural: azurevirtualmachines
    singular: azurevirtualmachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.size
      name: Size
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.providerID
      name: Provider ID
      priority: 10
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Linux virtual machine on Azure.
        properties:
          spec:
            description: What the VM is made of. Only `credentialsSecretName` can be changed.
            properties:
              adminUsername:
                description: The administrator's account. `azureuser` by default.
                maxLength: 64
                pattern: ^[a-z_][-a-z0-9_]*$
                type: string
              credentialsSecretName:
                description: |-
                  A Secret in this namespace with `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` and `AZURE_CLIENT_SECRET`. Without it the
                  controller's own identity is used, if this namespace may use it.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              identityIDs:
                description: The resource IDs of user-assigned identities.
                items:
                  maxLength: 512
                  pattern: ^/[sS]ubscriptions/[^/]+/.+$
                  type: string
                maxItems: 16
                type: array
              image:
                description: The image. Give one of its fields.
                maxProperties: 1
                minProperties: 1
                properties:
                  id:
                    description: |-
                      The resource ID of an image or of a gallery's image version, or an ID that begins with `/SharedGalleries/` or
                      `/CommunityGalleries/`.
                    maxLength: 512
                    pattern: ^/.+$
                    type: string
                  marketplace:
                    description: An image from the marketplace.
                    properties:
                      offer:
                        description: Such as `ubuntu-24_04-lts`.
                        maxLength: 128
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                      publisher:
                        description: Such as `Canonical`.
                        maxLength: 128
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                      sku:
                        description: Such as `server`.
                        maxLength: 128
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                      version:
                        description: A version, or `latest`.
                        maxLength: 128
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                    required:
                    - offer
                    - publisher
                    - sku
                    - version
                    type: object
                type: object
              ipForwarding:
                description: >-
                  Lets the interface carry other addresses than its own, as a routed Pod network
                  needs.
                type: boolean
              location:
                description: Such as `westeurope`.
                maxLength: 64
                pattern: ^[a-z0-9]+$
                type: string
              osDisk:
                description: The OS disk. It is deleted with the VM.
                properties:
                  encryptionSetID:
                    description: The resource ID of a disk encryption set.
                    maxLength: 512
                    pattern: ^/[sS]ubscriptions/[^/]+/.+$
                    type: string
                  sizeGiB:
                    description: No less than the image's own.
                    format: int32
                    minimum: 1.0
                    type: integer
                  type:
                    description: Such as `Premium_LRS`.
                    maxLength: 32
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                    type: string
                type: object
              providerID:
                description: The instance's ID. The controller sets it, and never picks an instance by it.
                maxLength: 512
                minLength: 1
                type: string
              resourceGroup:
                description: A resource group that exists.
                maxLength: 90
                pattern: ^[-A-Za-z0-9_.()]*[-A-Za-z0-9_()]$
                type: string
              scaleSetID:
                description: The resource ID of a scale set, in Flexible mode, for the VM to be a member of.
                maxLength: 512
                pattern: ^/[sS]ubscriptions/[^/]+/.+$
                type: string
              securityGroupID:
                description: The resource ID of a network security group for the interface.
                maxLength: 512
                pattern: ^/[sS]ubscriptions/[^/]+/.+$
                type: string
              size:
                description: Such as `Standard_D4s_v5`.
                maxLength: 64
                pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                type: string
              spot:
                description: >-
                  If present, even empty, it is a spot VM, and is deleted when Azure takes it
                  back.
                properties:
                  maxPrice:
                    description: >-
                      The most to pay for an hour, in US dollars, such as `"0.05"`. By default the
                      regular price.
                    maxLength: 16
                    pattern: ^[0-9]+(\.[0-9]+)?$
                    type: string
                type: object
              sshPublicKey:
                description: >-
                  That account's key, as a line of `authorized_keys`. Azure makes no VM without a
                  way in.
                maxLength: 8192
                pattern: ^ssh-
                type: string
              subnetID:
                description: The subnet's resource ID.
                maxLength: 512
                pattern: ^/[sS]ubscriptions/[^/]+/.+$
                type: string
              subscriptionID:
                description: The subscription's GUID.
                maxLength: 36
                pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                type: string
              systemAssignedIdentity:
                description: Gives the VM an identity of its own.
                type: boolean
              tags:
                additionalProperties:
                  maxLength: 256
                  type: string
                description: Tags for the VM.
                maxProperties: 40
                type: object
              trustedLaunch:
                description: Secure boot and a virtual TPM. Some images require them.
                type: boolean
              zone:
                description: An availability zone, such as `"1"`.
                maxLength: 2
                pattern: ^[0-9]+$
                type: string
            required:
            - image
            - location
            - resourceGroup
            - size
            - sshPublicKey
            - subnetID
            - subscriptionID
            type: object
            x-kubernetes-validations:
            - message: "adminUsername cannot be changed: replace the Machine"
              rule: "has(self.adminUsername) ? has(oldSelf.adminUsername) && self.adminUsername == oldSelf.adminUsername : !has(oldSelf.adminUsername)"
            - message: "identityIDs cannot be changed: replace the Machine"
              rule: "has(self.identityIDs) ? has(oldSelf.identityIDs) && self.identityIDs == oldSelf.identityIDs : !has(oldSelf.identityIDs)"
            - message: "image cannot be changed: replace the Machine"
              rule: "has(self.image) ? has(oldSelf.image) && self.image == oldSelf.image : !has(oldSelf.image)"
            - message: "ipForwarding cannot be changed: replace the Machine"
              rule: "has(self.ipForwarding) ? has(oldSelf.ipForwarding) && self.ipForwarding == oldSelf.ipForwarding : !has(oldSelf.ipForwarding)"
            - message: "location cannot be changed: replace the Machine"
              rule: "has(self.location) ? has(oldSelf.location) && self.location == oldSelf.location : !has(oldSelf.location)"
            - message: "osDisk cannot be changed: replace the Machine"
              rule: "has(self.osDisk) ? has(oldSelf.osDisk) && self.osDisk == oldSelf.osDisk : !has(oldSelf.osDisk)"
            - message: "resourceGroup cannot be changed: replace the Machine"
              rule: "has(self.resourceGroup) ? has(oldSelf.resourceGroup) && self.resourceGroup == oldSelf.resourceGroup : !has(oldSelf.resourceGroup)"
            - message: "scaleSetID cannot be changed: replace the Machine"
              rule: "has(self.scaleSetID) ? has(oldSelf.scaleSetID) && self.scaleSetID == oldSelf.scaleSetID : !has(oldSelf.scaleSetID)"
            - message: "securityGroupID cannot be changed: replace the Machine"
              rule: "has(self.securityGroupID) ? has(oldSelf.securityGroupID) && self.securityGroupID == oldSelf.securityGroupID : !has(oldSelf.securityGroupID)"
            - message: "size cannot be changed: replace the Machine"
              rule: "has(self.size) ? has(oldSelf.size) && self.size == oldSelf.size : !has(oldSelf.size)"
            - message: "spot cannot be changed: replace the Machine"
              rule: "has(self.spot) ? has(oldSelf.spot) && self.spot == oldSelf.spot : !has(oldSelf.spot)"
            - message: "sshPublicKey cannot be changed: replace the Machine"
              rule: "has(self.sshPublicKey) ? has(oldSelf.sshPublicKey) && self.sshPublicKey == oldSelf.sshPublicKey : !has(oldSelf.sshPublicKey)"
            - message: "subnetID cannot be changed: replace the Machine"
              rule: "has(self.subnetID) ? has(oldSelf.subnetID) && self.subnetID == oldSelf.subnetID : !has(oldSelf.subnetID)"
            - message: "subscriptionID cannot be changed: replace the Machine"
              rule: "has(self.subscriptionID) ? has(oldSelf.subscriptionID) && self.subscriptionID == oldSelf.subscriptionID : !has(oldSelf.subscriptionID)"
            - message: "systemAssignedIdentity cannot be changed: replace the Machine"
              rule: "has(self.systemAssignedIdentity) ? has(oldSelf.systemAssignedIdentity) && self.systemAssignedIdentity == oldSelf.systemAssignedIdentity : !has(oldSelf.systemAssignedIdentity)"
            - message: "tags cannot be changed: replace the Machine"
              rule: "has(self.tags) ? has(oldSelf.tags) && self.tags == oldSelf.tags : !has(oldSelf.tags)"
            - message: "trustedLaunch cannot be changed: replace the Machine"
              rule: "has(self.trustedLaunch) ? has(oldSelf.trustedLaunch) && self.trustedLaunch == oldSelf.trustedLaunch : !has(oldSelf.trustedLaunch)"
            - message: "zone cannot be changed: replace the Machine"
              rule: "has(self.zone) ? has(oldSelf.zone) && self.zone == oldSelf.zone : !has(oldSelf.zone)"
          status:
            description: What is known of a built-in actuator's instance.
            properties:
              addresses:
                description: The instance's addresses.
                items:
                  description: One way to reach an instance.
                  properties:
                    address:
                      description: The IP address or name.
                      maxLength: 256
                      minLength: 1
                      type: string
                    type:
                      description: What sort of address it is.
                      enum:
                      - Hostname
                      - ExternalIP
                      - InternalIP
                      - ExternalDNS
                      - InternalDNS
                      type: string
                  required:
                  - address
                  - type
                  type: object
                type: array
              conditions:
                description: "`Ready` says whether the instance runs, and if not, why."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was worked out from.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              initialization:
                description: Milestones of provisioning. They never go back.
                properties:
                  provisioned:
                    description: The instance has been seen running.
                    type: boolean
                type: object
            type: object
        required:
        - spec
        title: AzureVirtualMachine
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: azurevirtualmachinetemplates.infrastructure.cluster.x-k8s.io
spec:
  group: infrastructure.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: AzureVirtualMachineTemplate
    plural: azurevirtualmachinetemplates
    singular: azurevirtualmachinetemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What a MachineSet or MachineDeployment clones its AzureVirtualMachines from.
        properties:
          spec:
            description: What a group's AzureVirtualMachines are cloned from.
            properties:
              template:
                description: The AzureVirtualMachine to clone.
                properties:
                  metadata:
                    description: Labels and annotations for each clone.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    description: Each clone's spec. It cannot be changed, because that would roll nothing out.
                    properties:
                      adminUsername:
                        description: The administrator's account. `azureuser` by default.
                        maxLength: 64
                        pattern: ^[a-z_][-a-z0-9_]*$
                        type: string
                      credentialsSecretName:
                        description: |-
                          A Secret in this namespace with `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` and `AZURE_CLIENT_SECRET`. Without it the
                          controller's own identity is used, if this namespace may use it.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      identityIDs:
                        description: The resource IDs of user-assigned identities.
                        items:
                          maxLength: 512
                          pattern: ^/[sS]ubscriptions/[^/]+/.+$
                          type: string
                        maxItems: 16
                        type: array
                      image:
                        description: The image. Give one of its fields.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          id:
                            description: |-
                              The resource ID of an image or of a gallery's image version, or an ID that begins with `/SharedGalleries/` or
                              `/CommunityGalleries/`.
                            maxLength: 512
                            pattern: ^/.+$
                            type: string
                          marketplace:
                            description: An image from the marketplace.
                            properties:
                              offer:
                                description: Such as `ubuntu-24_04-lts`.
                                maxLength: 128
                                pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                                type: string
                              publisher:
                                description: Such as `Canonical`.
                                maxLength: 128
                                pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                                type: string
                              sku:
                                description: Such as `server`.
                                maxLength: 128
                                pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                                type: string
                              version:
                                description: A version, or `latest`.
                                maxLength: 128
                                pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                                type: string
                            required:
                            - offer
                            - publisher
                            - sku
                            - version
                            type: object
                        type: object
                      ipForwarding:
                        description: >-
                          Lets the interface carry other addresses than its own, as a routed Pod network
                          needs.
                        type: boolean
                      location:
                        description: Such as `westeurope`.
                        maxLength: 64
                        pattern: ^[a-z0-9]+$
                        type: string
                      osDisk:
                        description: The OS disk. It is deleted with the VM.
                        properties:
                          encryptionSetID:
                            description: The resource ID of a disk encryption set.
                            maxLength: 512
                            pattern: ^/[sS]ubscriptions/[^/]+/.+$
                            type: string
                          sizeGiB:
                            description: No less than the image's own.
                            format: int32
                            minimum: 1.0
                            type: integer
                          type:
                            description: Such as `Premium_LRS`.
                            maxLength: 32
                            pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                            type: string
                        type: object
                      providerID:
                        description: The instance's ID. The controller sets it, and never picks an instance by it.
                        maxLength: 512
                        minLength: 1
                        type: string
                      resourceGroup:
                        description: A resource group that exists.
                        maxLength: 90
                        pattern: ^[-A-Za-z0-9_.()]*[-A-Za-z0-9_()]$
                        type: string
                      scaleSetID:
                        description: The resource ID of a scale set, in Flexible mode, for the VM to be a member of.
                        maxLength: 512
                        pattern: ^/[sS]ubscriptions/[^/]+/.+$
                        type: string
                      securityGroupID:
                        description: The resource ID of a network security group for the interface.
                        maxLength: 512
                        pattern: ^/[sS]ubscriptions/[^/]+/.+$
                        type: string
                      size:
                        description: Such as `Standard_D4s_v5`.
                        maxLength: 64
                        pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                        type: string
                      spot:
                        description: >-
                          If present, even empty, it is a spot VM, and is deleted when Azure takes it
                          back.
                        properties:
                          maxPrice:
                            description: >-
                              The most to pay for an hour, in US dollars, such as `"0.05"`. By default the
                              regular price.
                            maxLength: 16
                            pattern: ^[0-9]+(\.[0-9]+)?$
                            type: string
                        type: object
                      sshPublicKey:
                        description: >-
                          That account's key, as a line of `authorized_keys`. Azure makes no VM without a
                          way in.
                        maxLength: 8192
                        pattern: ^ssh-
                        type: string
                      subnetID:
                        description: The subnet's resource ID.
                        maxLength: 512
                        pattern: ^/[sS]ubscriptions/[^/]+/.+$
                        type: string
                      subscriptionID:
                        description: The subscription's GUID.
                        maxLength: 36
                        pattern: ^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                        type: string
                      systemAssignedIdentity:
                        description: Gives the VM an identity of its own.
                        type: boolean
                      tags:
                        additionalProperties:
                          maxLength: 256
                          type: string
                        description: Tags for the VM.
                        maxProperties: 40
                        type: object
                      trustedLaunch:
                        description: Secure boot and a virtual TPM. Some images require them.
                        type: boolean
                      zone:
                        description: An availability zone, such as `"1"`.
                        maxLength: 2
                        pattern: ^[0-9]+$
                        type: string
                    required:
                    - image
                    - location
                    - resourceGroup
                    - size
                    - sshPublicKey
                    - subnetID
                    - subscriptionID
                    type: object
                    x-kubernetes-validations:
                    - message: "a template cannot be changed: make a new one, and point the group at it"
                      rule: self == oldSelf
                required:
                - spec
                type: object
            required:
            - template
            type: object
          status:
            description: What is known of the instances that a built-in template makes.
            properties:
              capacity:
                additionalProperties:
                  type: string
                description: >-
                  The resources of each one's Node. The autoscaler reads them to scale a group up
                  from zero.
                type: object
              nodeInfo:
                description: What each one's Node runs on. The autoscaler reads this too.
                properties:
                  architecture:
                    description: Such as `amd64` or `arm64`.
                    type: string
                  operatingSystem:
                    description: Such as `linux`.
                    type: string
                type: object
            type: object
        required:
        - spec
        title: AzureVirtualMachineTemplate
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: joinconfigs.bootstrap.cluster.x-k8s.io
spec:
  group: bootstrap.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: JoinConfig
    plural: joinconfigs
    singular: joinconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.dataSecretName
      name: Secret
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "Bootstrap data for one worker Machine: a kubeadm join with a pinned CA, and a token that is revoked once it is used."
        properties:
          spec:
            description: >-
              What goes into a Machine's bootstrap data. It is read once, when that is
              written.
            properties:
              dataTemplate:
                description: |-
                  Your own bootstrap data, in which `{{ join.endpoint }}`, `{{ join.caHash }}`, `{{ join.token }}` and
                  `{{ join.machineName }}` are filled in.
                maxLength: 65536
                minLength: 1
                type: string
              format:
                description: "`Script` by default, which cloud-init runs too. `CloudInit` wraps it in a `#cloud-config`."
                enum:
                - Script
                - CloudInit
                type: string
              ignorePreflightErrors:
                description: Those of kubeadm's checks, such as `Swap`, whose failure is only a warning.
                items:
                  maxLength: 256
                  pattern: ^[-A-Za-z0-9_./]+$
                  type: string
                maxItems: 64
                type: array
              kubeletArgs:
                description: Further arguments for the kubelet.
                items:
                  description: One `--name=value`.
                  properties:
                    name:
                      description: Without the dashes before it.
                      maxLength: 128
                      pattern: ^[a-z][-a-z0-9]*$
                      type: string
                      x-kubernetes-validations:
                      - message: use providerIDCommand, nodeName, nodeLabels or taints for this
                        rule: "!(self in ['provider-id', 'hostname-override', 'node-labels', 'register-with-taints'])"
                    value:
                      description: kubeadm hands it to systemd, which would split it at a space or a quote.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: must be ASCII, with no space, quote or backslash
                        rule: self.matches(r'^[\x21\x23-\x26\x28-\x5b\x5d-\x7e]*$')
                  required:
                  - name
                  - value
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              nodeLabels:
                additionalProperties:
                  type: string
                description: Labels for the kubelet to register with.
                maxProperties: 64
                type: object
              nodeName:
                description: >-
                  The Node's name, in which `{{ join.machineName }}` is filled in. The host's
                  name by default.
                maxLength: 253
                minLength: 1
                type: string
              preCommands:
                description: >-
                  Commands to run first, as root, each in a shell of its own. If one fails, the
                  instance does not join.
                items:
                  maxLength: 16384
                  type: string
                maxItems: 64
                type: array
              providerIDCommand:
                description: >-
                  A command that prints the instance's provider ID, for the kubelet. Built-in
                  infrastructure kinds need none.
                maxLength: 4096
                minLength: 1
                type: string
              taints:
                description: Taints for the kubelet to register with.
                items:
                  description: A taint that the Node has from its first moment.
                  properties:
                    effect:
                      description: What it does to Pods that do not tolerate it.
                      enum:
                      - NoSchedule
                      - PreferNoSchedule
                      - NoExecute
                      type: string
                    key:
                      description: Its key.
                      maxLength: 317
                      minLength: 1
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                    value:
                      description: Its value, if it has one.
                      maxLength: 63
                      pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - key
                - effect
                x-kubernetes-list-type: map
              tokenTTLSeconds:
                description: How long the token lasts if the controller stops renewing it. 900 by default.
                format: int32
                maximum: 3600.0
                minimum: 5.0
                type: integer
            type: object
            x-kubernetes-validations:
            - message: beside dataTemplate, only tokenTTLSeconds has any effect
              rule: "!has(self.dataTemplate) || !(has(self.format) || has(self.nodeName) || has(self.nodeLabels) || has(self.taints) || has(self.kubeletArgs) || has(self.preCommands) || has(self.ignorePreflightErrors) || has(self.providerIDCommand))"
          status:
            description: What has been written.
            properties:
              conditions:
                description: "`Ready` says whether the data has been written, and if not, why."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was worked out from.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              dataSecretName:
                description: The Secret that holds the bootstrap data.
                type: string
              initialization:
                description: Milestones of the bootstrap contract.
                properties:
                  dataSecretCreated:
                    description: The Secret has been written, and its token made valid.
                    type: boolean
                type: object
            type: object
        required:
        - spec
        title: JoinConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: joinconfigtemplates.bootstrap.cluster.x-k8s.io
spec:
  group: bootstrap.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: JoinConfigTemplate
    plural: joinconfigtemplates
    singular: joinconfigtemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What a MachineSet or MachineDeployment clones its JoinConfigs from.
        properties:
          spec:
            description: What a group's JoinConfigs are cloned from.
            properties:
              template:
                description: The JoinConfig to clone.
                properties:
                  metadata:
                    description: Labels and annotations for each clone.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    description: Each clone's spec. It cannot be changed, because that would roll nothing out.
                    properties:
                      dataTemplate:
                        description: |-
                          Your own bootstrap data, in which `{{ join.endpoint }}`, `{{ join.caHash }}`, `{{ join.token }}` and
                          `{{ join.machineName }}` are filled in.
                        maxLength: 65536
                        minLength: 1
                        type: string
                      format:
                        description: "`Script` by default, which cloud-init runs too. `CloudInit` wraps it in a `#cloud-config`."
                        enum:
                        - Script
                        - CloudInit
                        type: string
                      ignorePreflightErrors:
                        description: Those of kubeadm's checks, such as `Swap`, whose failure is only a warning.
                        items:
                          maxLength: 256
                          pattern: ^[-A-Za-z0-9_./]+$
                          type: string
                        maxItems: 64
                        type: array
                      kubeletArgs:
                        description: Further arguments for the kubelet.
                        items:
                          description: One `--name=value`.
                          properties:
                            name:
                              description: Without the dashes before it.
                              maxLength: 128
                              pattern: ^[a-z][-a-z0-9]*$
                              type: string
                              x-kubernetes-validations:
                              - message: use providerIDCommand, nodeName, nodeLabels or taints for this
                                rule: "!(self in ['provider-id', 'hostname-override', 'node-labels', 'register-with-taints'])"
                            value:
                              description: kubeadm hands it to systemd, which would split it at a space or a quote.
                              maxLength: 1024
                              type: string
                              x-kubernetes-validations:
                              - message: must be ASCII, with no space, quote or backslash
                                rule: self.matches(r'^[\x21\x23-\x26\x28-\x5b\x5d-\x7e]*$')
                          required:
                          - name
                          - value
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      nodeLabels:
                        additionalProperties:
                          type: string
                        description: Labels for the kubelet to register with.
                        maxProperties: 64
                        type: object
                      nodeName:
                        description: >-
                          The Node's name, in which `{{ join.machineName }}` is filled in. The host's
                          name by default.
                        maxLength: 253
                        minLength: 1
                        type: string
                      preCommands:
                        description: >-
                          Commands to run first, as root, each in a shell of its own. If one fails, the
                          instance does not join.
                        items:
                          maxLength: 16384
                          type: string
                        maxItems: 64
                        type: array
                      providerIDCommand:
                        description: >-
                          A command that prints the instance's provider ID, for the kubelet. Built-in
                          infrastructure kinds need none.
                        maxLength: 4096
                        minLength: 1
                        type: string
                      taints:
                        description: Taints for the kubelet to register with.
                        items:
                          description: A taint that the Node has from its first moment.
                          properties:
                            effect:
                              description: What it does to Pods that do not tolerate it.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: Its key.
                              maxLength: 317
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                              type: string
                            value:
                              description: Its value, if it has one.
                              maxLength: 63
                              pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        maxItems: 64
                        type: array
                        x-kubernetes-list-map-keys:
                        - key
                        - effect
                        x-kubernetes-list-type: map
                      tokenTTLSeconds:
                        description: How long the token lasts if the controller stops renewing it. 900 by default.
                        format: int32
                        maximum: 3600.0
                        minimum: 5.0
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: beside dataTemplate, only tokenTTLSeconds has any effect
                      rule: "!has(self.dataTemplate) || !(has(self.format) || has(self.nodeName) || has(self.nodeLabels) || has(self.taints) || has(self.kubeletArgs) || has(self.preCommands) || has(self.ignorePreflightErrors) || has(self.providerIDCommand))"
                    - message: "a template cannot be changed: make a new one, and point the group at it"
                      rule: self == oldSelf
                required:
                - spec
                type: object
                x-kubernetes-validations:
                - message: >-
                    nodeName needs {{ join.machineName }} in it, or every Machine would have the
                    same Node
                  rule: "!has(self.spec.nodeName) || self.spec.nodeName.contains('join.machineName')"
            required:
            - template
            type: object
        required:
        - spec
        title: JoinConfigTemplate
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    clusterctl.cluster.x-k8s.io: ""
  name: nodetombstones.machinist.cluster.x-k8s.io
spec:
  group: machinist.cluster.x-k8s.io
  names:
    kind: NodeTombstone
    plural: nodetombstones
    singular: nodetombstone
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.machineName
      name: Machine
      type: string
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .spec.since
      name: Since
      type: date
    - jsonPath: .status.conditions[?(@.type=="Deleting")].message
      name: Waiting for
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A Node that could not be deleted before its Machine went. Only the controller
          writes these. Deleting one leaves the Node.
        properties:
          spec:
            description: Which Node is owed a deletion, in which cluster, and since when.
            properties:
              clusterName:
                description: The Cluster, whose kubeconfig leads to the Node.
                type: string
              clusterNamespace:
                description: The namespace of the Cluster and the Machine.
                type: string
              clusterUID:
                description: >-
                  The UID of the cluster's `kube-system` namespace, if it was ever seen. No other
                  cluster is touched.
                type: string
              confirmed:
                description: >-
                  Whether an actuator confirmed the instance gone. If not, the Node's heartbeat
                  must lapse first.
                type: boolean
              controlPlane:
                description: Whether that Machine was part of the control plane.
                type: boolean
              expires:
                description: When to give up and report the Node. Never, if unset.
                format: date-time
                type: string
              machineCreated:
                description: When that Machine was created.
                format: date-time
                type: string
              machineName:
                description: The Machine that the Node belonged to.
                type: string
              machineUID:
                description: That Machine's UID.
                type: string
              nodeName:
                description: The name that the Node last had. Alone, it proves nothing.
                type: string
              nodeUID:
                description: The UID of the Node that was seen while the instance still ran.
                type: string
              providerID:
                description: The instance's ID, as its actuator reported it.
                type: string
              registersAs:
                description: >-
                  The name under which the instance registers, if its actuator knows. It finds a
                  Node that has no ID.
                type: string
              since:
                description: When the instance was seen gone, or found missing.
                format: date-time
                type: string
            required:
            - clusterName
            - clusterNamespace
            - machineCreated
            - machineName
            - machineUID
            - since
            type: object
          status:
            description: Why the Node has not been deleted yet.
            properties:
              conditions:
                description: "`Deleting` names what holds it."
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that this was worked out from.
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      description: Why, as one word for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which aspect.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        required:
        - spec
        title: NodeTombstone
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# The garbage collector and the namespace controller would delete a provider's object before its Node is drained.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: deletion-order.machinist.cluster.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions:
        - {key: machinist.cluster.x-k8s.io/kept-for, operator: Exists}
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [DELETE], scope: Namespaced}
  variables:
    - name: keptFor
      expression: oldObject.metadata.labels['machinist.cluster.x-k8s.io/kept-for']
    # The label means nothing on an object that has been orphaned, copied or moved.
    - name: isKept
      expression: >-
        variables.keptFor == 'drain' ||
        has(oldObject.metadata.ownerReferences) &&
        oldObject.metadata.ownerReferences.exists(owner, owner.uid == variables.keptFor)
    # Deleting it again changes nothing, and a built-in object keeps its instance by our finalizer.
    - name: isHarmless
      expression: >-
        has(oldObject.metadata.deletionTimestamp) ||
        has(oldObject.metadata.finalizers) && 'machinist.cluster.x-k8s.io/instance' in oldObject.metadata.finalizers
    # Their user names differ from cluster to cluster, so they are known by their requests. Both send a propagation
    # policy, which machinist and clusterctl do not. The garbage collector also sends a UID, which kubectl does not.
    - name: isAutomatic
      expression: >-
        has(request.options.propagationPolicy) &&
        (has(request.options.preconditions) || has(namespaceObject.metadata.deletionTimestamp))
  validations:
    - expression: "!variables.isKept || variables.isHarmless || !variables.isAutomatic"
      message: >-
        machinist keeps this object until the Machine or Cluster that needs it is ready for it to go.
        If that no longer exists, remove the label machinist.cluster.x-k8s.io/kept-for
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: deletion-order.machinist.cluster.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  policyName: deletion-order.machinist.cluster.x-k8s.io
  validationActions: [Deny]
---
# A deletion cannot be taken back, so that of a protected object is refused.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: protect.machinist.cluster.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [clusters, machinedeployments]
        operations: [DELETE]
  validations:
    - expression: >-
        !has(oldObject.metadata.annotations) ||
        !('machinist.cluster.x-k8s.io/protect' in oldObject.metadata.annotations) ||
        oldObject.metadata.annotations['machinist.cluster.x-k8s.io/protect'].trim().lowerAscii() == 'false' ||
        'clusterctl.cluster.x-k8s.io/delete-for-move' in oldObject.metadata.annotations
      message: it is protected. To delete it, first remove the annotation machinist.cluster.x-k8s.io/protect
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: protect.machinist.cluster.x-k8s.io
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  policyName: protect.machinist.cluster.x-k8s.io
  validationActions: [Deny]
