# A RayService, with Strimzi's Kafka. Ray scales the replicas and the nodes.
mode: ray
image: {tag: 0.1.0-ray}
