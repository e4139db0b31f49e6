# Scrapes Penstock's admin listener. List every instance: each counts only its own checks.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: penstock
    # If the admin listener has a token:
    # authorization: {credentials_file: admin-token}
    static_configs:
      - targets: ["127.0.0.1:9080"]
