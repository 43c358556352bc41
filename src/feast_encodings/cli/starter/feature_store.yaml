project: payments
provider: feast_encodings.EncodingProvider
registry: data/registry.db
online_store:
  type: sqlite
  path: data/online.db
entity_key_serialization_version: 3
