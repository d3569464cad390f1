# A Deployment for each stage, with Strimzi's Kafka between them.
mode: stages
options: {max-lag: 5000} # room for the lag by which the later stages scale
