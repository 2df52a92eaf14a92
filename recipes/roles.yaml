# The roles that the other recipes run. Check it with: sandbox-run check --policy roles.yaml
limits:
  timeout: 2h

roles:
  builder:
    expect:
      write: [.]
  reviewer:
    workspace:
      mode: read
