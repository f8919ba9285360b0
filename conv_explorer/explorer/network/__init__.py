"""Every convolution of a user's model, for `explore_model`."""
