"""All that is compiled: small vector routines ("leaves"), and the driver that calls them."""
