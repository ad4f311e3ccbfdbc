"""The event bus: Kafka, or a table in the store."""
