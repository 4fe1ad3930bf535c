terraform:
  required_providers:
    random: {source: hashicorp/random, version: 3.1.0}
    local: {source: hashicorp/local, version: 2.9.0}
    tls: {source: hashicorp/tls, version: 4.3.0}
resource:
  random_pet:
    name: {length: 2}
  random_password:
    database:
      for_each: {orders: 24, billing: 32}
      length: ${each.value}
      min_upper: 3
    session: {length: 16}
  tls_private_key:
    host: {algorithm: ED25519}
  local_file:
    greeting:
      filename: hello.txt
      content: Hello, ${random_pet.name.id}
  local_sensitive_file:
    pgpass:
      filename: pgpass
      content: db:5432:orders:app:${random_password.database["orders"].result}
