# Scrapes Penstock's admin listener. List every instance: each counts only its own checks.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: penstock
    # If the admin listener has tokens, put one with the role `read` in this file:
    # authorization: {credentials_file: penstock-token}
    static_configs:
      - targets: ["127.0.0.1:9080"]
