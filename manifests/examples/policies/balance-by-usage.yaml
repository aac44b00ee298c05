# Balances pods by measured load, with only metrics-server. Run it as a Deployment: the history of usage
# is kept in the process.
# It restarts the ordinary pods that it moves.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
protectedNamespaces: [kube-*]
maxNoOfPodsToEvictTotal: 5
metricsProviders:
  - source: KubernetesMetrics
profiles:
  - name: balance
    plugins:
      balance:
        enabled: [LoadAwareRebalance]
    pluginConfig:
      - name: DefaultEvictor
        args:
          minReplicas: 2
      - name: LoadAwareRebalance
