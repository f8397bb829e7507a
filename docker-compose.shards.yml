# Adds two shards to docker-compose.yml. docs/cluster.md has the steps.
x-shard: &shard
  image: pgvector/pgvector:pg18
  command: [postgres, -c, shared_buffers=1GB, -c, maintenance_work_mem=1GB]
  shm_size: 2gb  # a parallel build of HNSW holds its graph in shared memory
  environment:
    POSTGRES_USER: nearcase
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
  restart: unless-stopped

services:
  postgres:
    image: pgvector/pgvector:pg18

  shard1:
    <<: *shard
    volumes: ["shard1:/var/lib/postgresql"]

  shard2:
    <<: *shard
    volumes: ["shard2:/var/lib/postgresql"]

volumes:
  shard1:
  shard2:
