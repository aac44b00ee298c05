apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
nodeSelector: "!retired"
maxNoOfPodsToEvictPerNode: 5
protectedNamespaces: [kube-*]
profiles:
  - name: all
    pluginConfig:
      - {name: DefaultEvictor, args: {nodeFit: true, minPodAge: 1m, evictLocalStoragePods: true}}
      - {name: RemovePodsHavingTooManyRestarts, args: {podRestartThreshold: 10}}
      - {name: RemovePodsViolatingNodeAffinity, args: {nodeAffinityType: [requiredDuringSchedulingIgnoredDuringExecution]}}
      - {name: RemovePodsViolatingNodeTaints}
      - {name: RemovePodsViolatingInterPodAntiAffinity}
      - {name: RemoveFailedPods, args: {minPodLifetimeSeconds: 60}}
      - {name: PodLifeTime, args: {maxPodLifeTimeSeconds: 86400}}
      - {name: RemoveDuplicates}
      - {name: RemovePodsViolatingTopologySpreadConstraint}
      - {name: LowNodeUtilization, args: {thresholds: {cpu: 20}, targetThresholds: {cpu: 50}}}
      - {name: HighNodeUtilization, args: {thresholds: {memory: 5}}}
      - {name: LoadAwareRebalance, args: {aggressiveness: Aggressive}}
      - {name: KubevirtMigrationAware}
    plugins:
      filter: {enabled: [KubevirtMigrationAware]}
      deschedule:
        enabled:
          - RemovePodsHavingTooManyRestarts
          - RemovePodsViolatingNodeAffinity
          - RemovePodsViolatingNodeTaints
          - RemovePodsViolatingInterPodAntiAffinity
          - RemoveFailedPods
          - PodLifeTime
      balance:
        enabled:
          - RemoveDuplicates
          - RemovePodsViolatingTopologySpreadConstraint
          - LowNodeUtilization
          - HighNodeUtilization
          - LoadAwareRebalance
