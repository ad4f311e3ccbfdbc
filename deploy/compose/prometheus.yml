global: {scrape_interval: 15s, evaluation_interval: 15s}
rule_files: [../monitoring/rules.yml]
scrape_configs:
  - job_name: tocsin
    dns_sd_configs: [{names: [gateway, worker], type: A, port: 8410}]
  - job_name: triton
    dns_sd_configs: [{names: [triton], type: A, port: 8002}]
