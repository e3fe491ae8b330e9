apiVersion: v2
name: portent
description: Watches sensor streams with rules, and says when a rule is about to fire
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
