"""Other people's servers, run on loopback, and the certificates for them."""
