# Adds two shards to docker-compose.yml. docs/cluster.md has the steps.
x-shard: &shard
  image: pgvector/pgvector:pg18-trixie
  command: [postgres, -c, shared_buffers=1GB, -c, maintenance_work_mem=1GB]
  shm_size: 2gb  # a parallel build of HNSW holds its graph in shared memory
  environment:
    POSTGRES_USER: nearcase
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
  restart: unless-stopped

services:
  # The main database gets the shards' password from libpq's service file, so that no table and no dump holds it.
  # PGPASSWORD would not do, since the image unsets it on its first start.
  postgres:
    image: pgvector/pgvector:pg18-trixie
    environment:
      PGSERVICEFILE: /etc/shards.conf
      PGSERVICE: shards
    configs: [{source: shards, target: /etc/shards.conf}]

  shard1:
    <<: *shard
    volumes: ["shard1:/var/lib/postgresql"]

  shard2:
    <<: *shard
    volumes: ["shard2:/var/lib/postgresql"]

configs:
  shards:
    content: |
      [shards]
      password=${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}

volumes:
  shard1:
  shard2:
