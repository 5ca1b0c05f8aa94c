apiVersion: v2
name: berth
description: A disposable machine for each project's coding agents, and a private repository that outlives it
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
