# Workers on a broker and topics that you already have. Each record is JSON that names an image.
mode: workers
kafka:
  servers: kafka.example.com:9093
  tls: true
  caSecret: kafka-ca
  sasl: SCRAM-SHA-512
  saslSecret: kafka-user
  inputTopic: catalogue
  outputTopic: captions
options: {uri-field: image.url, id-field: sku, allow-uri: "s3://photos/"}
envSecrets: [aws-credentials]
