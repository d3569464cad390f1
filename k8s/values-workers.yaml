# Workers that each host all four stages, with Strimzi's Kafka. Only requests and results cross the broker.
mode: workers
