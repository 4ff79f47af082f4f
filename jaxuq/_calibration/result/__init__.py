"""What `calibrate` returns, and the questions that it answers."""
