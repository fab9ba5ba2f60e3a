"""The pipeline as Kubernetes Jobs. See docs/cluster.md."""
