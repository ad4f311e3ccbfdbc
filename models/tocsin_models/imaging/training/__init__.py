"""Training of the image model: backbone tuning, joint heads, text adaptation and the input check."""
