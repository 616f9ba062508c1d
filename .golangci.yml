version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usetesting
  exclusions:
    presets:
      - std-error-handling
  settings:
    forbidigo:
      forbid:
        - pattern: ^rapid\.(Make)?Check$
          msg: use property.Check, which has a fixed seed
    misspell:
      mode: restricted
    # The import arrows of docs/design/architecture.md. Tests may import more.
    depguard:
      rules:
        artifact:
          list-mode: lax
          files: ["${base-path}/artifact/**", "!$test"]
          deny: &project
            - pkg: github.com/artifactd/artifactd
              desc: against the import arrows in docs/design/architecture.md
          allow:
            - github.com/artifactd/artifactd/artifact
        planner:
          list-mode: lax
          files: ["${base-path}/planner/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/internal/system/memory
            - github.com/artifactd/artifactd/internal/format/textfile
            - github.com/artifactd/artifactd/planner
        guard:
          list-mode: lax
          files: ["${base-path}/guard/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
        kernel:
          list-mode: lax
          files: ["${base-path}/kernel/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/internal/system/memory
            - github.com/artifactd/artifactd/kernel
        client:
          list-mode: lax
          files: ["${base-path}/client/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/client
            - github.com/artifactd/artifactd/internal/worker/binding
            - github.com/artifactd/artifactd/internal/format/callwire
        store:
          list-mode: lax
          files: ["${base-path}/store/**", "!$test"]
          deny:
            - pkg: github.com/artifactd/artifactd
              desc: against the import arrows in docs/design/architecture.md
            - pkg: github.com/hashicorp/raft
              desc: the store knows nothing of Raft
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/internal/system/disk
            - github.com/artifactd/artifactd/internal/storage/storeapi
            - github.com/artifactd/artifactd/store
        raftfsm:
          list-mode: lax
          files: ["${base-path}/raftfsm/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/internal/system/disk
            - github.com/artifactd/artifactd/internal/storage/raftcmd
            - github.com/artifactd/artifactd/internal/storage/storeapi
            - github.com/artifactd/artifactd/store
        exec:
          list-mode: lax
          files: ["${base-path}/exec/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/exec
            - github.com/artifactd/artifactd/internal/system/memory
            - github.com/artifactd/artifactd/kernel
            - github.com/artifactd/artifactd/planner
        precompile:
          list-mode: lax
          files: ["${base-path}/precompile/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/exec
            - github.com/artifactd/artifactd/guard
            - github.com/artifactd/artifactd/internal/worker/cache
            - github.com/artifactd/artifactd/precompile
        compiler:
          list-mode: lax
          files: ["${base-path}/compiler/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/compiler
            - github.com/artifactd/artifactd/guard
            - github.com/artifactd/artifactd/internal/system/memory
            - github.com/artifactd/artifactd/kernel
            - github.com/artifactd/artifactd/planner

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
  build-tags: [browser, clients]
