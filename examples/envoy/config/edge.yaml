# penstock serve --grpc 127.0.0.1:8081 --envoy-config examples/envoy/config
domain: edge
descriptors:
  - key: remote_address
    rate_limit: {unit: minute, requests_per_unit: 600, burst: 50}
  - key: route
    value: login
    descriptors:
      - key: remote_address
        rate_limit: {unit: minute, requests_per_unit: 5, algorithm: sliding_log}
