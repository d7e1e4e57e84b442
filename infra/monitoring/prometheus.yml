# Scrapes one pool. Put in your own hosts, and the token given to --metrics-token-file.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: telewarp-scheduler
    authorization:
      credentials_file: metrics.token
    static_configs:
      - targets: ["scheduler.example.com:7462"]

  - job_name: telewarp-node
    authorization:
      credentials_file: metrics.token
    static_configs:
      - targets: ["gpu-1.example.com:7463", "gpu-2.example.com:7463"]
