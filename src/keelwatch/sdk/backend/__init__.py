"""Where a run gets its rules and orders and sends its events: a server, a recording or nowhere."""
