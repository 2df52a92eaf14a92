vars: { src: /srv/code }
defaults:
  env: { A: b }
  isolation: { network: deny }
roles:
  a:
    cwd: ${src}/api
    harness: codex
    harness_options: { add_dirs: [/srv/more] }
    isolation:
      on_unavailable: strict
      network: allowlist
      allow_hosts: [a.test]
      fs: { read: [/srv/sdk], write: [~/out] }
      resources: { mem: 4G, cpu: "1.5", pids: 99 }
      secrets: ["/srv/key:/run/key", /srv/other]
  b:
