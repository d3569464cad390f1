# Workers with a GPU each.
mode: workers
image: {tag: 0.1.0-cuda}
workers: {minReplicas: 1, maxReplicas: 8, lag: 5000, cpus: 4, gpus: 1, memory: 4Gi, memoryLimit: 8Gi}
tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
