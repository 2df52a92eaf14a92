# `run` sets SUITE and OUT.
version: 1
roles:
  # Works on a copy of one case. The rest of the suite, and all that the other runs leave behind, are hidden.
  solver:
    extends: eval
    filesystem:
      protected: ["${SUITE}", "${OUT}"]
    expect:
      denied: ["${SUITE}/answers"]
    limits:
      timeout: 10m

  # Reads one solver's copy and the answers. It writes nothing and has no network.
  grader:
    workspace:
      mode: read
    filesystem:
      allowRead: ["${SUITE}/answers"]
    home:
      ephemeral: true
    limits:
      timeout: 1m
