"""The Tocsin worker: intake, lanes, alerts, audit and the command line."""
