"""Benchmarks against other implementations, on real Kafka, PostgreSQL and Triton servers."""
