# Live-migrates KubeVirt virtual machines that would otherwise wait for CPU, or to make room for a drain.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
nodeSelector: kubevirt.io/schedulable=true
maxNoOfPodsToEvictTotal: 5
maxNoOfPodsToEvictPerNode: 2
helpDrains: true
metricsProviders:
  - source: Prometheus
    prometheus:
      url: http://prometheus-operated.monitoring.svc:9090
profiles:
  - name: virtual-machines
    plugins:
      balance:
        enabled: [LoadAwareRebalance]
      filter:
        enabled: [KubevirtMigrationAware]
      preevictionfilter:
        enabled: [KubevirtMigrationAware]
    pluginConfig:
      - name: DefaultEvictor
        args:
          labelSelector:
            matchLabels: {kubevirt.io: virt-launcher}
          localStorageOnlyOfVirtualMachines: true
          podProtections:
            defaultDisabled: [PodsWithLocalStorage]
      - name: KubevirtMigrationAware
      - name: LoadAwareRebalance
        args:
          goal: Contention
          aggressiveness: Moderate
