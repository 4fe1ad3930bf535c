"""Getting findings, alerts and faults to Sentry: none lost, none counted twice, no value in any."""
