# Hermes lays this over its user's settings. By default it would let a model answer its questions.
approvals:
  mode: manual
  cron_mode: deny
