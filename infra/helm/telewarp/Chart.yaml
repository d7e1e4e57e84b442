apiVersion: v2
name: telewarp
description: A shared pool of AMD GPUs for unmodified CUDA programs
type: application
version: 0.1.0
appVersion: "0.1.0"
