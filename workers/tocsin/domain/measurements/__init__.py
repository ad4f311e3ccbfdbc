"""Standard codes and unit conversion."""
