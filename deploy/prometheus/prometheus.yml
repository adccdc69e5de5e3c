global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One job for the nodes of each source and target. The rules and the Grafana dashboard group by
  # job, and FreshgateDown expects its name to begin with "freshgate".
  - job_name: freshgate
    file_sd_configs:
      - files: [nodes.yml]
