# The scenarios of the MCP conformance suite that are expected to fail, and why.
server:
  # The tree holds tools. It advertises no resources, prompts or completion.
  - resources-list
  - resources-read-text
  - resources-read-binary
  - resources-templates-read
  - sep-2164-resource-not-found
  - prompts-list
  - prompts-get-simple
  - prompts-get-with-args
  - prompts-get-embedded-resource
  - prompts-get-with-image
  - completion-complete
  - caching:sep-2549-prompts-list-caching-hints
  - caching:sep-2549-resources-list-caching-hints
  - caching:sep-2549-resources-templates-list-caching-hints
  # A tool's questions to the client are not relayed, so we never need a capability of the client's.
  - input-required-result-basic-elicitation
  - input-required-result-basic-sampling
  - input-required-result-basic-list-roots
  - input-required-result-request-state
  - input-required-result-multiple-input-requests
  - input-required-result-multi-round
  - input-required-result-non-tool-request
  - input-required-result-result-type
  - input-required-result-tampered-state
  - input-required-result-capability-check
  - input-required-result-missing-input-response
  - input-required-result-ignore-extra-params
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  - server-stateless:sep-2575-missing-capability-http-400
  - server-stateless:sep-2575-http-server-no-independent-requests-on-stream
client:
  # These rounds ask for elicitation, which we do not declare to a server.
  - sep-2322-client-request-state:sep-2322-client-request-state-echoed
  - sep-2322-client-request-state:sep-2322-client-jsonrpc-id-different
  - sep-2322-client-request-state:sep-2322-client-no-state-omitted
  # We register, or use `oauthClient`. A client metadata document needs a public HTTPS address.
  - auth/basic-cimd
