"""Process assembly: the service, its supervisor, the stage factory, replay and gauges."""
