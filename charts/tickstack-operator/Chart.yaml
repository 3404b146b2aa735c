apiVersion: v2
name: tickstack-operator
description: Runs sharded kdb+ tick systems from TickStack manifests
type: application
version: 0.1.0
appVersion: 0.1.0
# Pods learn their replica number from the label apps.kubernetes.io/pod-index.
kubeVersion: ">=1.32.0-0"
