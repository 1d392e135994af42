global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: dishstream
    authorization:
      credentials_file: /tmp/dishstream-token
    # Docker's DNS resolves a service name to the address of every replica.
    dns_sd_configs:
      - names: [text, vision, learner, catalog, api]
        type: A
        port: 8080
        refresh_interval: 10s
