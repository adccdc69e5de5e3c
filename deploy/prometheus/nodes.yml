# The --http address of each node. Prometheus notices changes to this file by itself.
- targets: ["127.0.0.1:9543"]
