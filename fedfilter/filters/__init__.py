"""Evidence to decisions: one method a file, and the filter file."""
