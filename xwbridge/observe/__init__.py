"""What every part reports to, as it does to the log: the audit trail's backlog, and the metrics."""
