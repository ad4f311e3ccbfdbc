"""One-off jobs: doctor, demo, site report, exports, audit replay and simulation."""
