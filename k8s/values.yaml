# workers: pods that each host all four stages. stages: a Deployment for each stage, behind gateways.
# ray: a RayService. training: a RayJob, and nothing else.
mode: workers

image:
  repository: ekphra # built from docker/Dockerfile
  tag: 0.1.0-cpu
  pullPolicy: IfNotPresent
  pullSecrets: []

# As `ekphra prepare` prints it. Topics are named by the fingerprint, so a pod with another model refuses to start.
model: {name: default, fingerprint: 2574e8299ba8}
# In the mode stages: earlier models whose queues are still emptying, each as {name, fingerprint, tag}.
draining: []

largerModel: # an OpenAI-compatible endpoint; its prompt and the like go in `options`
  url: "" # such as http://vllm.models.svc:8000/v1
  name: "" # the model to ask it for
  use: doubtful # for the doubtful and vague captions, or `always`
  keySecret: "" # a Secret whose key `key` is its API key

tokenSecret: "" # a Secret whose key `token` callers must send; by default the chart makes one
options: {} # more options of `ekphra serve`, such as {allow-uri: "s3://photos/"}
envSecrets: [] # Secrets whose keys become variables, such as AWS credentials
serviceAccountAnnotations: {}
nodeSelector: {}
tolerations: []

# `cpus` is the request and the number of threads. A pod that reads images may need `memoryLimit` for the largest.
# KEDA adds a replica for each `lag` waiting records, and when the pods use over 80% of their `cpus`.
workers: {minReplicas: 2, maxReplicas: 24, lag: 200, cpus: 2, gpus: 0, memory: 512Mi, memoryLimit: 4Gi}
stages:
  encoder: {minReplicas: 1, maxReplicas: 24, lag: 200, cpus: 2, gpus: 0, memory: 512Mi, memoryLimit: 4Gi}
  detector: {minReplicas: 1, maxReplicas: 4, lag: 500, cpus: 0.5, gpus: 0, memory: 256Mi, memoryLimit: 1Gi}
  attributes: {minReplicas: 1, maxReplicas: 4, lag: 500, cpus: 0.5, gpus: 0, memory: 256Mi, memoryLimit: 1Gi}
  decoder: {minReplicas: 1, maxReplicas: 8, lag: 500, cpus: 0.5, gpus: 0, memory: 256Mi, memoryLimit: 1Gi}
gateway: {replicas: 2, cpus: 1, memory: 768Mi, memoryLimit: 4Gi} # in the modes stages and ray

keda: {enabled: true}

kafka:
  servers: "" # an outside broker; by default Strimzi runs one
  prefix: ekphra
  partitions: 24 # no more replicas than this can read a topic
  inputTopic: ""
  outputTopic: ""
  # For an outside broker:
  tls: false
  caSecret: "" # key `ca.crt`
  sasl: "" # PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER
  saslSecret: "" # keys `username` and `password`; for OAUTHBEARER they are the client's, beside `tokenUrl` and `scope`
  strimzi:
    replicas: 3
    storage: 200Gi
    storageClass: ""
    cpus: 1
    memory: 4Gi
    acls: false # turn on Kafka's authorizer, and give Ekphra's user only what it needs
    retentionDays: 7 # of requests and results: keep it longer than any backlog

ray: # in the modes ray and training
  version: 2.61.0
  head: {cpus: 1, memory: 2Gi, memoryLimit: 4Gi}
  nodes: {minReplicas: 1, maxReplicas: 8, cpus: 4, gpus: 0, memory: 4Gi, memoryLimit: 8Gi}
  stages: # as --ray-stage takes them
    encoder: {min: 2, max: 32}
    detector: {max: 4}
    attributes: {max: 4}
    decoder: {max: 8}

training:
  claim: ekphra-data # a ReadWriteMany volume, mounted at /data
  workers: 2 # a node each
  arguments: [--images, /data/images, --captions, /data/captions.csv, --output, /data/model]

networkPolicy: # each list holds NetworkPolicy peers
  enabled: true
  clients: [{podSelector: {}}] # who may call; by default, the release's namespace
  kafkaClients: [{podSelector: {}}] # who else may reach Strimzi's brokers
  monitoring: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  keda: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: keda}}}]
  kuberay: [{namespaceSelector: {}, podSelector: {matchLabels: {app.kubernetes.io/name: kuberay-operator}}}]

monitoring: # for the Prometheus operator, and Grafana's dashboard sidecar
  enabled: true
  labels: {} # those by which your Prometheus selects monitors and rules
  backlog: 10000 # records; a backlog above this that grows raises an alert
