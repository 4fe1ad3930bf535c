"""Which object each call was about, since no request names an address."""
