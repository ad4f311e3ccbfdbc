"""Tables, migrations and every SQL statement, for PostgreSQL and SQLite."""
