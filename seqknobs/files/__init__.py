"""Reading users' files and writing ours, and the limits on input."""
