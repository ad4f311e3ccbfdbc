"""What a sentence states about a therapy, a finding or a measurement, in a form that two notes can be compared in."""
