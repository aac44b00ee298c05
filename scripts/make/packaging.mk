# Building what is released, and installing it. docs/install.md explains the targets.

VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
GIT_COMMIT ?= $(shell git rev-parse HEAD 2>/dev/null)
GIT_BRANCH ?= $(shell git branch --show-current 2>/dev/null)

REGISTRY ?=
IMAGE ?= $(or $(REGISTRY),localhost)/descheduler:v$(VERSION)
BUNDLE_IMAGE ?= $(REGISTRY)/descheduler-bundle:v$(VERSION)
CATALOG_IMAGE ?= $(REGISTRY)/descheduler-catalog:v$(VERSION)
CATALOG_BASE ?= quay.io/operator-framework/opm:latest

CONTAINER_TOOL ?= $(firstword $(foreach tool,podman buildah,$(shell command -v $(tool))) docker)
KUBECTL ?= kubectl

TARGET ?= $(shell rustc --print host-tuple)
ARCH = $(patsubst x86_64,amd64,$(patsubst aarch64,arm64,$(patsubst powerpc64le,ppc64le,$(firstword $(subst -, ,$(TARGET))))))
RELEASED := --package descheduler --package descheduler-operator
BUILD_DIR := $(or $(CARGO_TARGET_DIR),target)
BINARIES = $(BUILD_DIR)/$(TARGET)/dist
RELEASE = descheduler-v$(VERSION)-linux-$(ARCH)
STAGE = $(BUILD_DIR)/packaging/$(RELEASE)
OLM := $(BUILD_DIR)/packaging/olm

repository = $(shell echo '$(1)' | sed 's/@.*//; s/:[^:/]*$$//')
tag = $(patsubst $(call repository,$(1)):%,%,$(filter $(call repository,$(1)):%,$(1)))

# $(call build,IMAGE,CONTAINERFILE,FOLDER[,FLAGS])
build = $(CONTAINER_TOOL) build --platform linux/$(ARCH) --tag $(1) --file $(2) $(4) $(3)

# $(call push,IMAGE,NAME) pushes an image, and keeps its digest under NAME.
digest = $(BUILD_DIR)/packaging/$(1).digest
push = $(if $(findstring docker,$(CONTAINER_TOOL)),$(docker_push),$(CONTAINER_TOOL) push --digestfile $(call digest,$(2)) $(1))
docker_push = $(CONTAINER_TOOL) push $(1) | tee /dev/stderr | grep -o 'sha256:[0-9a-f]\{64\}' > $(call digest,$(2))

# $(call pin,IMAGE,NAME) is the sed command that replaces the placeholder NAME:unset with what was pushed.
pin = -e "s|$(2):unset|$(call repository,$(1))@$$(cat $(call digest,$(2)))|"

.PHONY: static stage image push olm subscribe dist deploy undeploy harvester-addon licenses need-registry need-image

need-registry:
	$(if $(REGISTRY),,$(error name a registry that you can push to: make $(MAKECMDGOALS) REGISTRY=registry.example.com/you))

need-image:
	$(if $(REGISTRY)$(filter-out file,$(origin IMAGE)),,$(error no image is published, so name yours: make $(MAKECMDGOALS) IMAGE=registry.example.com/you/descheduler:v$(VERSION)))

# With --target, the flag stays off procedural macros, which cannot be linked statically.
static:
	$(if $(findstring linux,$(TARGET)),,$(error images and archives hold Linux binaries: build them on Linux))
	GIT_COMMIT='$(GIT_COMMIT)' GIT_BRANCH='$(GIT_BRANCH)' RUSTFLAGS="$$RUSTFLAGS -C target-feature=+crt-static" \
		$(CARGO) build --profile dist --locked --target $(TARGET) $(RELEASED)

stage: static
	rm -rf $(STAGE)
	mkdir -p $(STAGE)/bin $(STAGE)/licenses
	cp $(BINARIES)/descheduler $(BINARIES)/descheduler-operator $(STAGE)/bin
	cp LICENSE $(STAGE)/licenses
	$(CARGO) metadata --locked --format-version 1 --filter-platform $(TARGET) \
		| $(PYTHON) scripts/notices.py descheduler descheduler-operator > $(STAGE)/licenses/DEPENDENCIES
	chmod -R a+rX $(STAGE)

image: stage ## Build the image, with podman, buildah or docker
	$(call build,$(IMAGE),Containerfile,$(STAGE),--build-arg VERSION=$(VERSION) --build-arg REVISION=$(GIT_COMMIT))

push: need-image image ## Build the image and push it to REGISTRY
	$(call push,$(IMAGE),descheduler)

olm: need-registry push ## Build and push image, bundle and catalog to REGISTRY; write dist/subscribe.yaml
	rm -rf $(OLM)
	cp -R olm-bundle $(OLM)
	sed -i $(call pin,$(IMAGE),descheduler) -e 's|/arch\.amd64:|/arch.$(ARCH):|' $(OLM)/manifests/* $(OLM)/catalog/*
	chmod -R a+rX $(OLM)
	$(call build,$(BUNDLE_IMAGE),$(OLM)/bundle.Containerfile,$(OLM))
	$(call push,$(BUNDLE_IMAGE),descheduler-bundle)
	sed -i $(call pin,$(BUNDLE_IMAGE),descheduler-bundle) $(OLM)/catalog/catalog.yaml
	$(call build,$(CATALOG_IMAGE),$(OLM)/catalog.Containerfile,$(OLM),--build-arg BASE=$(CATALOG_BASE))
	$(call push,$(CATALOG_IMAGE),descheduler-catalog)
	mkdir -p dist
	sed -i $(call pin,$(CATALOG_IMAGE),descheduler-catalog) $(call pin,$(IMAGE),descheduler) $(OLM)/*.yaml
	cp $(OLM)/*.yaml dist
	@echo 'To install or upgrade the operator: make subscribe'

SUBSCRIPTION ?= dist/subscribe.yaml
subscribe: ## Install or upgrade, in kubectl's current cluster, what `make olm` pushed
	$(PYTHON) scripts/subscribe.py $(SUBSCRIPTION) $(KUBECTL)

dist: stage ## Pack both binaries into dist/, with a checksum
	mkdir -p dist
	tar -C $(dir $(STAGE)) --owner=0 --group=0 --numeric-owner -czf dist/$(RELEASE).tar.gz $(RELEASE)
	cd dist && sha256sum $(RELEASE).tar.gz > $(RELEASE).tar.gz.sha256

deploy: need-image ## Install the operator from IMAGE in kubectl's current cluster
	$(KUBECTL) kustomize manifests/operator | sed 's|descheduler:unset|$(IMAGE)|' | $(KUBECTL) apply -f -
	$(KUBECTL) --namespace openshift-kube-descheduler-operator rollout status deployment/descheduler-operator --timeout=5m

# In this order both pods still have their rights while they remove the soft taints.
undeploy: ## Remove the operator, its KubeDescheduler and its namespace
	$(KUBECTL) delete -f manifests/operator/crd.yaml --ignore-not-found --timeout=5m
	$(KUBECTL) delete -f manifests/operator/namespace.yaml --ignore-not-found --timeout=5m
	$(KUBECTL) delete -k manifests/operator --ignore-not-found --timeout=5m

# The add-on's values are one string. All of it is kept but the `image` block.
ADDON = $(KUBECTL) --namespace kube-system
harvester-addon: need-image ## Point Harvester's auto-balance add-on at IMAGE, and grant it the rights for VMs
	$(if $(call tag,$(IMAGE)),,$(error IMAGE needs a tag, as in descheduler:v$(VERSION)))
	set -e; \
	values=$$($(ADDON) get addons.harvesterhci.io descheduler -o jsonpath='{.spec.valuesContent}'); \
	$(KUBECTL) apply -f manifests/harvester/addon-rbac.yaml; \
	$(ADDON) patch addons.harvesterhci.io descheduler --type merge --patch "$$( \
		printf 'spec:\n  valuesContent: |\n'; \
		printf '%s\n' "$$values" | awk '/^[^ #\r]/ { image = /^image:/ } !image { print "    " $$0 }'; \
		printf '    image:\n      repository: %s\n      tag: "%s"\n' $(call repository,$(IMAGE)) $(call tag,$(IMAGE)))"

licenses: tools ## Check the licence and the source of every dependency
	$(E2E_TOOLS)/conda/bin/cargo-deny --locked check --hide-inclusion-graph licenses sources
