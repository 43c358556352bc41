entity_key_serialization_version: 3
online_store:
  path: data/online.db
  type: sqlite
project: shop
provider: feast_encodings.EncodingProvider
registry: data/registry.db
