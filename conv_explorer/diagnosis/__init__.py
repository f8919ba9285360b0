"""What is wrong with someone's convolution, found from its behaviour alone. All findings are data."""
