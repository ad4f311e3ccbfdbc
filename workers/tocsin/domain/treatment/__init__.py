"""What a patient's treatment is at a given time, derived from the chart."""
