# ssefix in a container, in front of a server on the host.
services:
  ssefix:
    build: ..
    environment:
      SSEFIX_UPSTREAM: http://host.docker.internal:8080
    extra_hosts:
      - host.docker.internal:host-gateway  # on Linux; Docker Desktop has the name already
    ports:
      - 127.0.0.1:8787:8787
    stop_grace_period: 15s  # longer than drain_seconds
    restart: unless-stopped
