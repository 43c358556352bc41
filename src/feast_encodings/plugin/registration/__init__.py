"""What `feast apply` sees and stores."""
