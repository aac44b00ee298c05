apiVersion: v1
kind: ConfigMap
metadata:
  name: descheduler-policy-configmap
  namespace: kube-system
data:
  policy.yaml: |
    apiVersion: descheduler/v1alpha2
    kind: DeschedulerPolicy
    profiles:
      - name: default
        plugins:
          deschedule:
            enabled: [RemovePodsViolatingInterPodAntiAffinity]
          balance:
            enabled: [LowNodeUtilization, RemoveDuplicates]
        pluginConfig:
          - name: DefaultEvictor
            args: {nodeFit: true, balanceOneShotPods: false}
          - name: RemovePodsViolatingInterPodAntiAffinity
          - name: LowNodeUtilization
            args:
              thresholds: {cpu: 20, memory: 20, pods: 20}
              targetThresholds: {cpu: 50, memory: 50, pods: 50}
          - name: RemoveDuplicates
