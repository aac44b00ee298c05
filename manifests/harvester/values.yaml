# Values for manifests/chart that match the settings of Harvester's virtual-machine-auto-balance add-on.
# Disable the add-on first: this release takes its names.

namespaceOverride: kube-system
fullnameOverride: descheduler

kind: Deployment
replicas: 1
deschedulingInterval: 5m
cmdOptions:
  v: 3
  feature-gates: EvictionsInBackground=true

deschedulerPolicy:
  maxNoOfPodsToEvictPerNode: 5
  # The add-on lacks this: VMs are migrated to make room for maintenance mode and upgrades.
  helpDrains: true
  profiles:
    - name: default
      plugins:
        balance:
          enabled: [LowNodeUtilization]
      pluginConfig:
        # Only virtual machines move.
        - name: DefaultEvictor
          args:
            labelSelector:
              matchExpressions:
                - {key: kubevirt.io, operator: In, values: [virt-launcher]}
            evictLocalStoragePods: true
            localStorageOnlyOfVirtualMachines: true
            ignorePvcPods: false
            nodeFit: true
        # From nodes with over 50% requested to nodes with at most 30%.
        - name: LowNodeUtilization
          args:
            thresholds: {cpu: 30, memory: 30}
            targetThresholds: {cpu: 50, memory: 50}
            evictableNamespaces:
              exclude:
                - cattle-dashboards
                - cattle-fleet-clusters-system
                - cattle-fleet-local-system
                - cattle-fleet-system
                - cattle-logging-system
                - cattle-monitoring-system
                - cattle-provisioning-capi-system
                - cattle-system
                - fleet-local
                - harvester-system
                - kube-system
                - local
                - longhorn-system
