"""Networks, preprocessing, training and evaluation. This package imports no Kafka or SQL library."""
