# ssefix as a sidecar. Only the proxy is published; clients use http://localhost:8787/v1.
services:
  ssefix:
    build: ..
    environment:
      SSEFIX_UPSTREAM: http://ollama:11434
    ports:
      - 127.0.0.1:8787:8787
    depends_on:
      - ollama
    stop_grace_period: 15s  # longer than drain_seconds
    restart: unless-stopped

  ollama:
    image: ollama/ollama:0.24.0
    volumes:
      - models:/root/.ollama
    restart: unless-stopped

volumes:
  models:
