# A RayJob that fine-tunes the built-in model on the volume ekphra-data. Set ray.nodes.gpus to 1 for GPUs.
mode: training
image: {tag: 0.1.0-cuda} # the image that has torch; it runs on CPUs too
ray:
  head: {memory: 4Gi, memoryLimit: 8Gi}
