apiVersion: operator.openshift.io/v1
kind: KubeDescheduler
metadata: {name: cluster}
spec:
  mode: Automatic
  deschedulingIntervalSeconds: 60
  evictionLimits: {total: 5, node: 2}
  profiles: [AffinityAndTaints, TopologyAndDuplicates, LifecycleAndUtilization, EvictPodsWithPVC]
  profileCustomizations:
    podLifetime: 48h
    thresholdPriority: 1000
    namespaces: {excluded: [shop]}
    devLowNodeUtilizationThresholds: High
    devActualUtilizationProfile: PrometheusCPUUsage
