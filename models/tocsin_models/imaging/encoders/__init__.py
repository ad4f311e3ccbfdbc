"""One encoder per supported model family. Each embeds images and text in a joint space."""
