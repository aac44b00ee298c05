apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
maxNoOfPodsToEvictPerNamespace: 2
profiles:
  - name: releases
    pluginConfig:
      - name: RemoveOldReleases
        args:
          current: v2
          namespaces:
            include: [shop, games]
      - name: KeepMatching
        args:
          selector:
            matchLabels: {role: primary}
      - name: UnreadyThenSmall
      - name: AskToLeave
        args:
          namespace: games
    plugins:
      deschedule:
        enabled: [RemoveOldReleases]
      filter:
        enabled: [KeepMatching]
      presort:
        enabled: [UnreadyThenSmall]
      sort:
        enabled: [UnreadyThenSmall]
      evict:
        enabled: [AskToLeave]
