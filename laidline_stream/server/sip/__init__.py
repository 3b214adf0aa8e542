"""The SIP route: a SIPREC recorder (RFC 7866) that also answers plain calls."""
