"""What the journal holds, with no I/O: events, their fold into state, and sealing."""
