"""How to connect to any PostgreSQL server, so that one that has gone silent is noticed in seconds."""

CONNECTION = {"connect_timeout": "3", "tcp_user_timeout": "15000", "keepalives_idle": "5", "keepalives_interval": "2"}
