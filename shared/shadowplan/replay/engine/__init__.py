"""Does this build do what production did? Its jobs run again, answered by the journal."""
