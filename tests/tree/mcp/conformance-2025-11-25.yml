# The scenarios of the MCP conformance suite that are expected to fail, and why.
server:
  # The tree holds tools. It advertises no resources, prompts, completion or logging.
  - resources-list
  - resources-read-text
  - resources-read-binary
  - resources-templates-read
  - resources-subscribe
  - resources-unsubscribe
  - prompts-list
  - prompts-get-simple
  - prompts-get-with-args
  - prompts-get-embedded-resource
  - prompts-get-with-image
  - completion-complete
  - logging-set-level
  # A log message names no request, so from a shared server it could reach the wrong caller.
  - tools-call-with-logging
  # A tool's questions to the client are not relayed: without a session, no answer finds its way back.
  - tools-call-sampling
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  # It warns of a server that issues no session id.
  - server-sse-multiple-streams
client:
  # We declare no elicitation to a server.
  - elicitation-sep1034-client-defaults
  # We register, or use `oauthClient`. A client metadata document needs a public HTTPS address.
  - auth/basic-cimd
