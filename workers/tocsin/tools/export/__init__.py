"""Training tables from a site's own database."""
