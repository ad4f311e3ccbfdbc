"""Pipeline stages. Each claims a batch, calls the domain and commits the result."""
