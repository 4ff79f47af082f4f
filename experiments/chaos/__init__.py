"""How accurate polynomial chaos is, and how well it knows its own error."""
