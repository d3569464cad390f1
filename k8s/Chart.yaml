apiVersion: v2
name: ekphra
description: Image captions in bulk and in streams
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
