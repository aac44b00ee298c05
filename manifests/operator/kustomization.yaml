apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: openshift-kube-descheduler-operator

resources:
  - namespace.yaml
  - crd.yaml
  - rbac.yaml
  - deployment.yaml

# One image holds both binaries, so the descheduler's image follows the operator's.
replacements:
  - source:
      kind: Deployment
      fieldPath: spec.template.spec.containers.0.image
    targets:
      - select:
          kind: Deployment
        fieldPaths:
          - spec.template.spec.containers.0.env.[name=RELATED_IMAGE_OPERAND_IMAGE].value
