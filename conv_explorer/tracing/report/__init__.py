"""What `where`, `backward_of` and `graph` return."""
