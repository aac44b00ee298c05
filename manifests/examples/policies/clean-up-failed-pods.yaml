# Removes pods that failed and are over an hour old. Those of Jobs stay, for their logs.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: clean-up
    plugins:
      deschedule:
        enabled: [RemoveFailedPods]
    pluginConfig:
      - name: DefaultEvictor
        args:
          podProtections:
            defaultDisabled: [FailedBarePods, PodsWithLocalStorage]
      - name: RemoveFailedPods
        args:
          minPodLifetimeSeconds: 3600
          excludeOwnerKinds: [Job]
