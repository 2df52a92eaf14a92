---
extends: strict # hides keys
filesystem: &files
  allowRead:
    - ~
    - { path: "${DIR}/*.{c,h}", optional: yes }
env:
  set: { VERSION: 1.10, TEXT: !!str null }
home:
  files:
    - destination: .toolrc
      content: |
        a=1
limits: { memory: 2g, timeout: 90 }
roles:
  a:
    filesystem:
      <<: *files
      denyWrite: ['src']
  b:
