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
            - pkg: github.com/hashicorp/raft
              desc: only raftfsm and internal/cluster know of Raft
          allow:
            - github.com/artifactd/artifactd/artifact
        planner:
          list-mode: lax
          files: ["${base-path}/planner/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/internal/format/textfile
            - github.com/artifactd/artifactd/internal/system/memory
            - github.com/artifactd/artifactd/planner
        guard:
          list-mode: lax
          files: ["${base-path}/guard/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/guard
        kernel:
          list-mode: lax
          files: ["${base-path}/kernel/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/internal/system/memory
            - github.com/artifactd/artifactd/kernel
        compiler:
          list-mode: lax
          files: ["${base-path}/compiler/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/compiler
            - github.com/artifactd/artifactd/guard
            - github.com/artifactd/artifactd/internal/system/memory
            - github.com/artifactd/artifactd/internal/system/tool
            - github.com/artifactd/artifactd/internal/worker/binding
            - github.com/artifactd/artifactd/kernel
            - github.com/artifactd/artifactd/planner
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
            - github.com/artifactd/artifactd/internal/format/signing
            - github.com/artifactd/artifactd/internal/storage/chunks
            - github.com/artifactd/artifactd/internal/worker/binding
            - github.com/artifactd/artifactd/internal/worker/cache
            - github.com/artifactd/artifactd/precompile
        client:
          list-mode: lax
          files: ["${base-path}/client/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/client
            - github.com/artifactd/artifactd/internal/format/callwire
            - github.com/artifactd/artifactd/internal/service/upload
            - github.com/artifactd/artifactd/internal/storage/chunks
            - github.com/artifactd/artifactd/internal/storage/storeapi
            - github.com/artifactd/artifactd/internal/worker/binding
        store:
          list-mode: lax
          files: ["${base-path}/store/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/internal/format/signing
            - github.com/artifactd/artifactd/internal/storage/blobfile
            - github.com/artifactd/artifactd/internal/storage/chunks
            - github.com/artifactd/artifactd/internal/storage/storeapi
            - github.com/artifactd/artifactd/internal/system
            - github.com/artifactd/artifactd/store
        raftfsm:
          list-mode: lax
          files: ["${base-path}/raftfsm/**", "!$test"]
          deny: &project-but-raft
            - pkg: github.com/artifactd/artifactd
              desc: against the import arrows in docs/design/architecture.md
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/internal/storage
            - github.com/artifactd/artifactd/internal/system
            - github.com/artifactd/artifactd/raftfsm
            - github.com/artifactd/artifactd/store
        system:
          list-mode: lax
          files: ["${base-path}/internal/system/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/internal/system
        storage:
          list-mode: lax
          files: ["${base-path}/internal/storage/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/internal/storage
        format:
          list-mode: lax
          files: ["${base-path}/internal/format/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/compiler
            - github.com/artifactd/artifactd/exec
            - github.com/artifactd/artifactd/guard
            - github.com/artifactd/artifactd/internal/format
            - github.com/artifactd/artifactd/internal/system
            - github.com/artifactd/artifactd/kernel
            - github.com/artifactd/artifactd/planner
        access:
          list-mode: lax
          files: ["${base-path}/internal/access/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/internal/access
            - github.com/artifactd/artifactd/internal/format/textfile
            - github.com/artifactd/artifactd/internal/format/wire
            - github.com/artifactd/artifactd/internal/storage/storeapi
        worker:
          list-mode: lax
          files: ["${base-path}/internal/worker/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/compiler
            - github.com/artifactd/artifactd/exec
            - github.com/artifactd/artifactd/internal/format
            - github.com/artifactd/artifactd/internal/system
            - github.com/artifactd/artifactd/internal/worker
            - github.com/artifactd/artifactd/precompile
        service:
          list-mode: lax
          files: ["${base-path}/internal/service/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/guard
            - github.com/artifactd/artifactd/internal/format/signing
            - github.com/artifactd/artifactd/internal/access$
            - github.com/artifactd/artifactd/internal/service
            - github.com/artifactd/artifactd/internal/storage
            - github.com/artifactd/artifactd/internal/system
            - github.com/artifactd/artifactd/store
        cluster:
          list-mode: lax
          files: ["${base-path}/internal/cluster/**", "!$test"]
          deny: *project-but-raft
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/internal/access
            - github.com/artifactd/artifactd/internal/cluster
            - github.com/artifactd/artifactd/internal/format/wire
            - github.com/artifactd/artifactd/internal/storage
            - github.com/artifactd/artifactd/internal/system
            - github.com/artifactd/artifactd/raftfsm
            - github.com/artifactd/artifactd/store
        workspace:
          list-mode: lax
          files: ["${base-path}/internal/workspace/**", "${base-path}/internal/session/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/client
            - github.com/artifactd/artifactd/compiler
            - github.com/artifactd/artifactd/exec
            - github.com/artifactd/artifactd/internal/format
            - github.com/artifactd/artifactd/internal/service/embedded
            - github.com/artifactd/artifactd/internal/storage/storeapi
            - github.com/artifactd/artifactd/internal/system
            - github.com/artifactd/artifactd/internal/worker
            - github.com/artifactd/artifactd/internal/workspace
            - github.com/artifactd/artifactd/precompile
        cli:
          list-mode: lax
          files: ["${base-path}/internal/cli/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/client
            - github.com/artifactd/artifactd/compiler
            - github.com/artifactd/artifactd/exec
            - github.com/artifactd/artifactd/guard
            - github.com/artifactd/artifactd/internal/cli
            - github.com/artifactd/artifactd/internal/daemon/gateway
            - github.com/artifactd/artifactd/python
            - github.com/artifactd/artifactd/internal/format
            - github.com/artifactd/artifactd/internal/service/embedded
            - github.com/artifactd/artifactd/internal/storage/storeapi
            - github.com/artifactd/artifactd/internal/system
            - github.com/artifactd/artifactd/internal/worker
            - github.com/artifactd/artifactd/internal/workspace
            - github.com/artifactd/artifactd/kernel
            - github.com/artifactd/artifactd/planner
            - github.com/artifactd/artifactd/precompile
            - github.com/artifactd/artifactd/store
        # A protocol reaches the store only through the service. Package node does the wiring.
        daemon:
          list-mode: lax
          files: ["${base-path}/internal/daemon/**", "!${base-path}/internal/daemon/node/**", "!$test"]
          deny: *project
          allow:
            - github.com/artifactd/artifactd/artifact
            - github.com/artifactd/artifactd/compiler
            - github.com/artifactd/artifactd/exec
            - github.com/artifactd/artifactd/guard
            - github.com/artifactd/artifactd/internal/access
            - github.com/artifactd/artifactd/internal/daemon
            - github.com/artifactd/artifactd/internal/format
            - github.com/artifactd/artifactd/internal/service$
            - github.com/artifactd/artifactd/internal/service/embedded
            - github.com/artifactd/artifactd/internal/storage/chunks
            - github.com/artifactd/artifactd/internal/storage/storeapi
            - github.com/artifactd/artifactd/internal/system
            - github.com/artifactd/artifactd/internal/worker
            - github.com/artifactd/artifactd/planner
            - github.com/artifactd/artifactd/precompile

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
  build-tags: [browser, clients]
