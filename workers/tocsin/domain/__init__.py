"""Clinical logic, with no database, network or system clock."""
