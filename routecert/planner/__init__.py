"""Planning where cases end and what they buy, for the certificate that will follow. It needs no torch."""
