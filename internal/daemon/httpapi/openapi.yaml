openapi: 3.0.3
info:
  title: artifactd
  version: "1"
  description: >-
    Any node answers any request, with no redirects. Fields and values may be added, so ignore those
    that you do not know. x-role is the role that an operation needs when the cluster asks for tokens.
    A request names its scopes with /scopes/OWN[,SHARED...] before any path, or else in the header Artifactd-Scope.
servers:
  - url: http://127.0.0.1:7420
  - url: http://127.0.0.1:7420/scopes/{scopes}
    variables:
      scopes: {default: default, description: "OWN[,SHARED...]. Writes go to the first, and look-ups try each in turn."}
security:
  - bearer: []
  - basic: []
tags:
  - {name: codes, description: Compiled entries and their blobs.}
  - {name: inference, description: "The Open Inference Protocol (KServe v2). It needs --allow-remote."}
  - {name: objects, description: "Keys and values, for other compilers' caches."}
  - {name: cluster, description: Members and upkeep.}
  - {name: access, description: Tokens and the audit log.}
  - {name: node, description: The node that answers.}

paths:
  /healthz:
    get:
      operationId: health
      tags: [node]
      summary: Say that the process is alive
      security: []
      responses:
        "200":
          description: It is.
          content: {application/json: {schema: {$ref: "#/components/schemas/Answerer"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /readyz:
    get:
      operationId: ready
      tags: [node]
      summary: Say that the node knows a leader, has caught up and, unless it is a replica, votes
      security: []
      responses:
        "200":
          description: It does. Otherwise the status is 503.
          content: {application/json: {schema: {$ref: "#/components/schemas/Answerer"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /metrics:
    get:
      operationId: metrics
      tags: [node]
      summary: Give this node's metrics
      x-role: read
      responses:
        "200":
          description: Prometheus's text format.
          content: {text/plain: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/report:
    post:
      operationId: report
      tags: [node]
      summary: Add a worker's hits and misses to this node's metrics
      description: >-
        A report that is sent twice counts twice. It has up to 1 MiB.
      x-role: read
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Tally"}}}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Answerer"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/openapi.yaml:
    get:
      operationId: describe
      tags: [node]
      summary: Give this document
      x-role: read
      responses:
        "200":
          description: The document.
          content: {application/yaml: {schema: {type: object}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/resolve:
    get:
      operationId: resolve
      tags: [codes]
      summary: Find the code that a name or a prefix stands for
      x-role: read
      parameters:
        - {$ref: "#/components/parameters/Ref"}
      responses:
        "200":
          description: Its hash.
          content: {application/json: {schema: {$ref: "#/components/schemas/Resolved"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/codes:
    get:
      operationId: listCodes
      tags: [codes]
      summary: Summarise every code
      x-role: read
      responses:
        "200":
          description: The codes, in the order of their hashes.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Summary"}}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/codes/{code}:
    get:
      operationId: getCode
      tags: [codes]
      summary: Give a code and its valid entries
      x-role: read
      parameters:
        - {$ref: "#/components/parameters/Code"}
      responses:
        "200":
          description: Its state.
          content: {application/json: {schema: {$ref: "#/components/schemas/State"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/codes/{code}/reset:
    post:
      operationId: reset
      tags: [codes]
      summary: Close a code's precompiled entries
      x-role: write
      parameters:
        - {$ref: "#/components/parameters/Code"}
        - {name: all, in: query, schema: {type: boolean}, description: "Close its jit entries too."}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Dropped"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/codes/{code}/strategy:
    put:
      operationId: setStrategy
      tags: [codes]
      summary: Set how workers serve a code
      x-role: write
      parameters:
        - {$ref: "#/components/parameters/Code"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Strategy"}}}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Written"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/codes/{code}/remove:
    post:
      operationId: removeCode
      tags: [codes]
      summary: Delete a code with its names, entries and source
      description: >-
        It is a conflict if entries of other codes depend on it, unless it is forced. A dry run needs only the read role.
      x-role: write
      parameters:
        - {$ref: "#/components/parameters/Code"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/RemoveOptions"}}}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Removal"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/history:
    get:
      operationId: history
      tags: [codes]
      summary: List what a name has pointed at
      x-role: read
      parameters:
        - {name: name, in: query, required: true, schema: {type: string}}
      responses:
        "200":
          description: Up to 100 bindings, newest first.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Binding"}}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/tag:
    post:
      operationId: tag
      tags: [codes]
      summary: Point a name at a stored code
      description: >-
        If the name pointed at another code, what depends on the name is invalidated.
      x-role: write
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Tag"}}}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Move"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/untag:
    post:
      operationId: untag
      tags: [codes]
      summary: Delete a name and its history, and keep the code
      x-role: write
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Untag"}}}
      responses:
        "200":
          description: The entries that depended on the name, and were invalidated.
          content: {application/json: {schema: {$ref: "#/components/schemas/Fallout"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/rollback:
    post:
      operationId: rollback
      tags: [codes]
      summary: Point a name at the code before
      description: >-
        Each further rollback goes one more step back. It is a conflict if there is no earlier code, or if that was removed.
      x-role: write
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Rollback"}}}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Move"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/timeline:
    get:
      operationId: timeline
      tags: [codes]
      summary: Give a code with its closed entries too
      x-role: read
      parameters:
        - {$ref: "#/components/parameters/Ref"}
        - {name: at, in: query, schema: {$ref: "#/components/schemas/Revision"}, description: "Read ref as of this revision; 0 is now."}
      responses:
        "200":
          description: Its state. For a whole hash that is not stored, the code is empty.
          content: {application/json: {schema: {$ref: "#/components/schemas/State"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/entries:
    get:
      operationId: listEntries
      tags: [codes]
      summary: List the entries that have an origin, with the closed ones that are still kept
      x-role: read
      parameters:
        - {name: label, in: query, allowEmptyValue: true, schema: {type: string}, description: "Only those with this label."}
        - {name: job, in: query, allowEmptyValue: true, schema: {type: string}, description: "Only those of this job."}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, default: 100}, description: "An answer never has more than 1,000."}
      responses:
        "200":
          description: The entries, newest first.
          content: {application/json: {schema: {$ref: "#/components/schemas/Entries"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/entries/reset:
    post:
      operationId: resetEntries
      tags: [codes]
      summary: Close the entries of a job, or with a label
      description: A dry run needs only the read role.
      x-role: write
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/EntriesReset"}}}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Dropped"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/publish:
    post:
      operationId: publish
      tags: [codes]
      summary: Store a code, a name and entries in one step
      description: >-
        A refusal with the reason missing_blobs lists what to upload. Send those blobs to the same node, and
        publish again. The reason stale means that a dependency was invalidated
        after the revision began.
      x-role: write
      parameters:
        - {name: upload, in: query, schema: {$ref: "#/components/schemas/UploadID"}, description: "The upload that holds the blobs which the cluster lacks."}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Publication"}}}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Written"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/publish/signed:
    post:
      operationId: publishSigned
      tags: [codes]
      summary: The same as /v1/publish, for a publication with signatures
      description: A node that would drop the signatures lacks this route.
      x-role: write
      parameters:
        - {name: upload, in: query, schema: {$ref: "#/components/schemas/UploadID"}, description: "The upload that holds the blobs which the cluster lacks."}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Publication"}}}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Written"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/sign:
    post:
      operationId: sign
      tags: [codes]
      summary: Add signatures to a stored code, its names and its valid entries
      description: If one does not match what is stored, none is added.
      x-role: write
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/SignatureSet"}}}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Written"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/uploads/{upload}/{digest}:
    put:
      operationId: upload
      tags: [codes]
      summary: Stage a blob on this node for a publication
      x-role: write
      parameters:
        - {name: upload, in: path, required: true, schema: {$ref: "#/components/schemas/UploadID"}, description: "Chosen by the client."}
        - {$ref: "#/components/parameters/Digest"}
      requestBody:
        required: true
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        "200":
          description: It is staged.
          content: {application/json: {schema: {$ref: "#/components/schemas/Blob"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/blobs/{digest}:
    get:
      operationId: getBlob
      tags: [codes]
      summary: Give a blob
      x-role: read
      parameters:
        - {$ref: "#/components/parameters/Digest"}
        - {$ref: "#/components/parameters/Range"}
      responses:
        "200":
          description: Its bytes.
          headers:
            ETag: {$ref: "#/components/headers/ETag"}
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        "206":
          description: The range that was asked for.
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        "304": {description: It matches If-None-Match.}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/chunks/lacking:
    post:
      operationId: lackingChunks
      tags: [codes]
      summary: Say which chunks of a blob a patch must bring
      description: The formats of a list and a patch are under Patches in docs/reference/api.md.
      x-role: write
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, required: [list], properties: {list: {type: string, format: byte}}}
      responses:
        "200":
          description: One bit for each chunk, set if the store lacks it. Chunk 0 is the lowest bit of the first byte.
          content:
            application/json:
              schema: {type: object, required: [lacking], properties: {lacking: {type: string, format: byte}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/uploads/{upload}/{digest}/patch:
    put:
      operationId: uploadPatch
      tags: [codes]
      summary: Stage a blob that is given as the chunks that the store lacks
      description: After any refusal, upload the whole blob.
      x-role: write
      parameters:
        - {name: upload, in: path, required: true, schema: {$ref: "#/components/schemas/UploadID"}, description: "Chosen by the client."}
        - {$ref: "#/components/parameters/Digest"}
      requestBody:
        required: true
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        "200":
          description: It is staged.
          content: {application/json: {schema: {$ref: "#/components/schemas/Blob"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/blobs/similar:
    post:
      operationId: similarBlobs
      tags: [codes]
      summary: Say which of the blobs that a reader has are like those that it wants
      x-role: read
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                want: {type: array, maxItems: 1024, items: {$ref: "#/components/schemas/Blob"}}
                have: {type: array, maxItems: 1024, items: {$ref: "#/components/schemas/Blob"}}
      responses:
        "200":
          description: For the digest of each wanted blob that has any, up to four bases for its patch, the best first.
          content:
            application/json:
              schema:
                type: object
                required: [bases]
                properties:
                  bases: {type: object, additionalProperties: {type: array, items: {$ref: "#/components/schemas/Blob"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/blobs/{digest}/patch:
    get:
      operationId: getPatch
      tags: [codes]
      summary: Give a blob as the chunks that some bases lack
      description: Check the result against its digest. After any failure, get the whole blob.
      x-role: read
      parameters:
        - {$ref: "#/components/parameters/Digest"}
        - {name: base, in: query, required: true, schema: {type: array, maxItems: 4, items: {$ref: "#/components/schemas/Digest"}}, description: "A blob that the reader has."}
      responses:
        "200":
          description: The patch.
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/invalidate:
    post:
      operationId: invalidate
      tags: [codes]
      summary: Close every entry that reaches one of the roots
      description: >-
        A dry run needs only the role read. A root that is a name also invalidates the name
        built-for:NAME, cut to 255 bytes.
      x-role: write
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Invalidation"}}}
      responses:
        "200":
          description: What was invalidated, or would be.
          content: {application/json: {schema: {$ref: "#/components/schemas/Fallout"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/claim:
    post:
      operationId: claim
      tags: [codes]
      summary: Ask for, renew or release the lease on a compile
      description: >-
        A lease lasts 4 seconds unless it is claimed again.
      x-role: write
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Claim"}}}
      responses:
        "200":
          description: The claimant has the lease if it is the holder.
          content: {application/json: {schema: {$ref: "#/components/schemas/Lease"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/watch:
    get:
      operationId: watch
      tags: [codes]
      summary: Stream changes
      description: >-
        The stream ends when the node stops or loses touch with the cluster. Resume on any node from the
        last progress or resync event.
      x-role: read
      parameters:
        - {name: feed, in: query, schema: {type: string, enum: [codes, objects], default: codes}, description: "The feed of objects needs a token for every namespace."}
        - {name: since, in: query, schema: {$ref: "#/components/schemas/Revision"}, description: "Start after this revision; the default is now."}
        - {name: history, in: query, schema: {type: string}, description: "The history that since belongs to."}
      responses:
        "200":
          description: One event a line.
          content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Event"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/run:
    post:
      operationId: run
      tags: [codes]
      summary: Execute a code on this node
      description: >-
        It needs --allow-remote and a Content-Length. Each body is one line of JSON, a Call or an Answer,
        with a further field, tensors, that lists each tensor's dtype, shape and name. The tensors' bytes follow,
        little-endian and in row-major order. In a call the names are optional. If any is one of the code's
        inputs, all must be, and they bind; otherwise the tensors are in the code's order.
      x-role: execute
      requestBody:
        required: true
        content: {application/vnd.artifactd.tensors.v1: {schema: {type: string, format: binary}}}
      responses:
        "200":
          description: An Answer, then the outputs.
          content: {application/vnd.artifactd.tensors.v1: {schema: {type: string, format: binary}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v2:
    get:
      operationId: serverMetadata
      tags: [inference]
      summary: Describe the server
      x-role: read
      responses:
        "200":
          description: Its name, release and extensions.
          content: {application/json: {schema: {$ref: "#/components/schemas/ServerMetadata"}}}
        default: {$ref: "#/components/responses/InferenceError"}
  /v2/health/live:
    get:
      operationId: serverLive
      tags: [inference]
      summary: Say that the process is alive, and allows remote calls
      security: []
      responses:
        "200":
          description: It is.
          content: {application/json: {schema: {$ref: "#/components/schemas/ServerHealth"}}}
        default: {$ref: "#/components/responses/InferenceError"}
  /v2/health/ready:
    get:
      operationId: serverReady
      tags: [inference]
      summary: Say that the node is ready, as /readyz does, and allows remote calls
      security: []
      responses:
        "200":
          description: It is.
          content: {application/json: {schema: {$ref: "#/components/schemas/ServerHealth"}}}
        default: {$ref: "#/components/responses/InferenceError"}
  /v2/models/{model}:
    get:
      operationId: modelMetadata
      tags: [inference]
      summary: Describe a model
      x-role: read
      parameters:
        - {$ref: "#/components/parameters/Model"}
      responses:
        "200":
          description: Its inputs and outputs.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelMetadata"}}}
        default: {$ref: "#/components/responses/InferenceError"}
  /v2/models/{model}/ready:
    get:
      operationId: modelReady
      tags: [inference]
      summary: Say that a model has an entry for this node, or may be compiled
      x-role: read
      parameters:
        - {$ref: "#/components/parameters/Model"}
      responses:
        "200":
          description: It is ready.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelReady"}}}
        default: {$ref: "#/components/responses/InferenceError"}
  /v2/models/{model}/infer:
    post:
      operationId: modelInfer
      tags: [inference]
      summary: Execute a model on this node
      x-role: execute
      parameters:
        - {$ref: "#/components/parameters/Model"}
        - {$ref: "#/components/parameters/InferenceHeaderLength"}
      requestBody: {$ref: "#/components/requestBodies/Inference"}
      responses:
        "200": {$ref: "#/components/responses/Inference"}
        default: {$ref: "#/components/responses/InferenceError"}
  /v2/models/{model}/versions/{version}:
    get:
      operationId: modelVersionMetadata
      tags: [inference]
      summary: Describe a version of a model
      x-role: read
      parameters:
        - {$ref: "#/components/parameters/Model"}
        - {$ref: "#/components/parameters/ModelVersion"}
      responses:
        "200":
          description: Its inputs and outputs.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelMetadata"}}}
        default: {$ref: "#/components/responses/InferenceError"}
  /v2/models/{model}/versions/{version}/ready:
    get:
      operationId: modelVersionReady
      tags: [inference]
      summary: Say that a version of a model has an entry for this node, or may be compiled
      x-role: read
      parameters:
        - {$ref: "#/components/parameters/Model"}
        - {$ref: "#/components/parameters/ModelVersion"}
      responses:
        "200":
          description: It is ready.
          content: {application/json: {schema: {$ref: "#/components/schemas/ModelReady"}}}
        default: {$ref: "#/components/responses/InferenceError"}
  /v2/models/{model}/versions/{version}/infer:
    post:
      operationId: modelVersionInfer
      tags: [inference]
      summary: Execute a version of a model on this node
      x-role: execute
      parameters:
        - {$ref: "#/components/parameters/Model"}
        - {$ref: "#/components/parameters/ModelVersion"}
        - {$ref: "#/components/parameters/InferenceHeaderLength"}
      requestBody: {$ref: "#/components/requestBodies/Inference"}
      responses:
        "200": {$ref: "#/components/responses/Inference"}
        default: {$ref: "#/components/responses/InferenceError"}
  /cache/{namespace}/{key}:
    get:
      operationId: getObject
      tags: [objects]
      summary: Give an object
      x-role: read
      parameters:
        - {$ref: "#/components/parameters/Namespace"}
        - {$ref: "#/components/parameters/Key"}
        - {$ref: "#/components/parameters/Consistency"}
        - {$ref: "#/components/parameters/Range"}
      responses:
        "200":
          description: Its bytes.
          headers:
            ETag: {$ref: "#/components/headers/ETag"}
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        "206":
          description: The range that was asked for.
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        "304": {description: It matches If-None-Match.}
        default: {$ref: "#/components/responses/Refusal"}
    head:
      operationId: statObject
      tags: [objects]
      summary: Say whether an object is there
      x-role: read
      parameters:
        - {$ref: "#/components/parameters/Namespace"}
        - {$ref: "#/components/parameters/Key"}
        - {$ref: "#/components/parameters/Consistency"}
      responses:
        "200":
          description: It is.
          headers:
            ETag: {$ref: "#/components/headers/ETag"}
        default: {description: "A refusal, without its body."}
    put:
      operationId: putObject
      tags: [objects]
      summary: Store an object
      x-role: write
      parameters:
        - {$ref: "#/components/parameters/Namespace"}
        - {$ref: "#/components/parameters/Key"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
        - {name: If-Match, in: header, schema: {type: string, enum: ["*"]}, description: "Only replace an object."}
        - {name: If-None-Match, in: header, schema: {type: string, enum: ["*"]}, description: "Only create one."}
      requestBody:
        required: true
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        "200":
          description: It is stored.
          headers:
            ETag: {$ref: "#/components/headers/ETag"}
            Artifactd-Revision: {$ref: "#/components/headers/Artifactd-Revision"}
        "412": {$ref: "#/components/responses/Refusal"}
        default: {$ref: "#/components/responses/Refusal"}
    delete:
      operationId: deleteObject
      tags: [objects]
      summary: Delete an object
      x-role: write
      parameters:
        - {$ref: "#/components/parameters/Namespace"}
        - {$ref: "#/components/parameters/Key"}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200":
          description: It is gone.
          headers:
            Artifactd-Revision: {$ref: "#/components/headers/Artifactd-Revision"}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/status:
    get:
      operationId: status
      tags: [cluster]
      summary: Describe the cluster
      x-role: read
      responses:
        "200":
          description: Without a quorum, the leader is empty.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/nodes/{id}:
    delete:
      operationId: removeNode
      tags: [cluster]
      summary: Remove a member
      x-role: admin
      parameters:
        - {$ref: "#/components/parameters/Node"}
        - {name: force, in: query, schema: {type: boolean}, description: "Even if it may hold the last copy of a blob."}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Answerer"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/nodes/{id}/promote:
    post:
      operationId: promoteNode
      tags: [cluster]
      summary: Make a replica a voter
      x-role: admin
      parameters:
        - {$ref: "#/components/parameters/Node"}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Answerer"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/leader:
    post:
      operationId: transferLeadership
      tags: [cluster]
      summary: Make another voter the leader
      x-role: admin
      parameters:
        - {name: id, in: query, schema: {type: string}, description: "The default is any other voter."}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Answerer"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/verify:
    post:
      operationId: verify
      tags: [cluster]
      summary: Have every node check and repair all that it stores
      x-role: admin
      responses:
        "200":
          description: A report from each.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Verification"}}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/expire:
    post:
      operationId: expire
      tags: [cluster]
      summary: Drop closed entries, so that a collection frees their blobs
      x-role: admin
      parameters:
        - {name: age, in: query, required: true, schema: {type: string}, description: "Only those closed at least this long ago, such as 1h or 0s."}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Dropped"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/gc:
    post:
      operationId: collect
      tags: [cluster]
      summary: Free what nothing refers to
      x-role: admin
      parameters:
        - {name: compact, in: query, schema: {type: boolean}, description: "Also rewrite each node's database."}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200":
          description: What was freed.
          content: {application/json: {schema: {$ref: "#/components/schemas/Collection"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/backup:
    get:
      operationId: backup
      tags: [cluster]
      summary: Stream a backup
      x-role: admin
      responses:
        "200":
          description: The backup. If it breaks off, the trailers Artifactd-Problem and Artifactd-Reason say why. With the reason missing_blobs it is sound, and lacks only the blobs that are lost.
          content: {application/zstd: {schema: {type: string, format: binary}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/restore:
    post:
      operationId: restore
      tags: [cluster]
      summary: Fill an empty cluster from a backup
      x-role: admin
      requestBody:
        required: true
        content: {application/zstd: {schema: {type: string, format: binary}}}
      responses:
        "200":
          description: What the backup held.
          content: {application/json: {schema: {$ref: "#/components/schemas/Backup"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/tokens:
    get:
      operationId: listTokens
      tags: [access]
      summary: List the tokens
      x-role: admin
      responses:
        "200":
          description: The tokens, without secrets.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Token"}}}}
        default: {$ref: "#/components/responses/Refusal"}
    post:
      operationId: createToken
      tags: [access]
      summary: Add a token
      description: >-
        The caller makes the secret and sends only its digest.
      x-role: admin
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/TokenRequest"}}}
      responses:
        "200":
          description: The token.
          content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/tokens/{name}:
    delete:
      operationId: revokeToken
      tags: [access]
      summary: Revoke a token on every node
      x-role: admin
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}, description: "The token's name."}
        - {$ref: "#/components/parameters/IdempotencyKey"}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Written"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/audit:
    get:
      operationId: auditLog
      tags: [access]
      summary: Give a page of the audit log
      x-role: admin
      parameters:
        - {name: after, in: query, schema: {$ref: "#/components/schemas/Count"}, description: "Start after the record with this serial."}
      responses:
        "200":
          description: Oldest first; empty at the end.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/AuditRecord"}}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/purge:
    post:
      operationId: purge
      tags: [access]
      summary: Remove one page of what a token has written, in every scope
      description: Repeat it with the answer's next as from, until there is none. The token need not exist any more.
      x-role: admin
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Purge"}}}
      responses:
        "200":
          description: What was removed, or would be.
          content: {application/json: {schema: {$ref: "#/components/schemas/Writes"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/objects:
    get:
      operationId: listObjects
      tags: [objects]
      summary: List a page of a namespace's objects in the request's own scope, with who stored each and when
      x-role: read
      parameters:
        - {name: namespace, in: query, required: true, schema: {type: string}}
        - {name: prefix, in: query, allowEmptyValue: true, schema: {type: string}, description: "Only the keys that start with this."}
        - {name: from, in: query, allowEmptyValue: true, schema: {type: string}, description: "Start at this key: the next of the page before."}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, default: 100}, description: "An answer never has more than 1,000."}
      responses:
        "200":
          description: In the order of their keys.
          content: {application/json: {schema: {$ref: "#/components/schemas/Writes"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/space:
    get:
      operationId: space
      tags: [cluster]
      summary: Give the space by scope, namespace and code, with the quotas
      x-role: read
      responses:
        "200":
          description: What the token may read, whichever scopes the request names.
          content: {application/json: {schema: {$ref: "#/components/schemas/SpaceReport"}}}
        default: {$ref: "#/components/responses/Refusal"}
  /v1/quotas:
    get:
      operationId: quotas
      tags: [cluster]
      summary: List the quotas, with their usage
      x-role: read
      responses:
        "200":
          description: Those on what the token may read, whichever scopes the request names.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Quota"}}}}
        default: {$ref: "#/components/responses/Refusal"}
    post:
      operationId: setQuotas
      tags: [cluster]
      summary: Set quotas in one step, and remove those whose limit is 0
      x-role: admin
      parameters:
        - {$ref: "#/components/parameters/IdempotencyKey"}
      requestBody:
        required: true
        content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Quota"}}}}
      responses:
        "200":
          description: They are set. Eviction follows.
          content: {application/json: {schema: {$ref: "#/components/schemas/Written"}}}
        default: {$ref: "#/components/responses/Refusal"}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    basic: {type: http, scheme: basic, description: "Any user name, and the token as the password."}

  requestBodies:
    Inference:
      required: true
      description: JSON, and then the bytes of each input that has a binary_data_size. It may have the Content-Encoding gzip or deflate.
      content:
        application/json: {schema: {$ref: "#/components/schemas/InferenceRequest"}}
        application/octet-stream: {schema: {type: string, format: binary}}

  responses:
    Inference:
      description: JSON, and then the bytes of each output that was asked for as binary_data.
      headers:
        Inference-Header-Content-Length: {schema: {type: integer}, description: "The length of the JSON, if any output is binary."}
      content:
        application/json: {schema: {$ref: "#/components/schemas/InferenceResponse"}}
        application/octet-stream: {schema: {type: string, format: binary}}
    InferenceError:
      description: Why the request was not done.
      content:
        application/json:
          schema:
            type: object
            required: [error, reason]
            properties:
              error: {type: string, description: "For a person."}
              reason: {type: string, description: "As in a Refusal."}
    Refusal:
      description: Why the request was not done.
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}

  headers:
    ETag: {required: true, schema: {type: string}, description: "The content's digest, in quotes."}
    Artifactd-Revision: {schema: {$ref: "#/components/schemas/Revision"}, description: "The revision of the write, if one was needed."}

  parameters:
    Code: {name: code, in: path, required: true, schema: {$ref: "#/components/schemas/Digest"}, description: "The whole code hash."}
    Digest: {name: digest, in: path, required: true, schema: {$ref: "#/components/schemas/Digest"}, description: "Of the content."}
    Ref: {name: ref, in: query, required: true, schema: {type: string}, description: "A name, a unique prefix of a code hash, or entry: and the start of an entry's ID."}
    Model: {name: model, in: path, required: true, schema: {type: string}, description: "A name, or a unique prefix of a code hash."}
    ModelVersion: {name: version, in: path, required: true, schema: {type: string}, description: "1 for the current code, or the start of a hash in the name's history."}
    InferenceHeaderLength: {name: Inference-Header-Content-Length, in: header, schema: {type: integer}, description: "The length of the JSON before compression, if any input is binary."}
    Node: {name: id, in: path, required: true, schema: {type: string}, description: "The node's ID."}
    Namespace: {name: namespace, in: path, required: true, schema: {type: string}, description: "Keeps caches apart. The name codes is reserved."}
    Key: {name: key, in: path, required: true, schema: {type: string}, description: "It may contain slashes."}
    Consistency: {name: consistency, in: query, schema: {type: string, enum: [local, linearizable], default: local}, description: "A local read may give an object that has since been replaced."}
    Range: {name: Range, in: header, schema: {type: string}, description: "As in bytes=1024-."}
    IdempotencyKey: {name: Idempotency-Key, in: header, schema: {type: string}, description: "A write that is repeated with the same key within two minutes takes effect once."}

  schemas:
    Digest: {type: string, pattern: "^[0-9a-f]{64}$", description: SHA-256.}
    UploadID: {type: string, pattern: "^[0-9a-f]{32}$"}
    Revision: {type: integer, format: int64, minimum: 0, description: The position of a change in a history.}
    Count: {type: integer, format: int64, minimum: 0}
    Action: {type: string, enum: ["", skip, run-only], description: Empty is the default.}

    Refusal:
      type: object
      required: [reason, message]
      properties:
        reason: {type: string, enum: [invalid, unauthorized, forbidden, remote_off, not_found, conflict, missing_blobs, stale, too_large, miss, run_failed, overloaded, internal, unavailable, no_space]}
        message: {type: string, description: "For a person."}
        missing: {type: array, items: {$ref: "#/components/schemas/Blob"}, description: "With missing_blobs."}
        lasting: {type: boolean, description: "With unavailable: this node will probably answer the same for a while."}

    ServerHealth:
      type: object
      required: [live]
      properties:
        live: {type: boolean}
        ready: {type: boolean}

    ServerMetadata:
      type: object
      required: [name, version, extensions]
      properties:
        name: {type: string}
        version: {type: string}
        extensions: {type: array, items: {type: string}}

    ModelReady:
      type: object
      required: [name, ready]
      properties:
        name: {type: string}
        ready: {type: boolean}

    ModelMetadata:
      type: object
      required: [name, versions, platform, inputs, outputs]
      properties:
        name: {type: string}
        versions: {type: array, items: {type: string}}
        platform: {type: string}
        inputs: {type: array, items: {$ref: "#/components/schemas/TensorMetadata"}}
        outputs: {type: array, items: {$ref: "#/components/schemas/TensorMetadata"}}

    TensorMetadata:
      type: object
      required: [name, datatype, shape]
      properties:
        name: {type: string}
        datatype: {type: string, enum: [BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FP16, BF16, FP32, FP64]}
        shape: {type: array, items: {type: integer, format: int64}, description: "In a model's metadata, -1 is an open axis."}

    InferenceTensor:
      allOf:
        - {$ref: "#/components/schemas/TensorMetadata"}
        - type: object
          properties:
            data: {type: array, items: {}, description: "In row-major order. An input's may be nested. NaN, Infinity and -Infinity are strings."}
            parameters:
              type: object
              properties:
                binary_data_size: {$ref: "#/components/schemas/Count"}

    InferenceRequest:
      type: object
      required: [inputs]
      properties:
        id: {type: string}
        parameters:
          type: object
          properties:
            binary_data_output: {type: boolean}
            run_only: {type: boolean}
            revision: {$ref: "#/components/schemas/Revision"}
            seed: {type: integer, minimum: 0}
        inputs: {type: array, items: {$ref: "#/components/schemas/InferenceTensor"}}
        outputs:
          type: array
          description: With none, all.
          items:
            type: object
            required: [name]
            properties:
              name: {type: string}
              parameters:
                type: object
                properties:
                  binary_data: {type: boolean}

    InferenceResponse:
      type: object
      required: [model_name, model_version, outputs]
      properties:
        model_name: {type: string}
        model_version: {$ref: "#/components/schemas/Digest"}
        id: {type: string}
        parameters:
          type: object
          properties:
            entry: {$ref: "#/components/schemas/Digest"}
            source: {type: string, enum: [precompiled, cached, compiled]}
        outputs: {type: array, items: {$ref: "#/components/schemas/InferenceTensor"}}

    Answerer:
      type: object
      required: [node]
      properties:
        node: {type: string, description: "The ID of the node that answered."}

    Written:
      type: object
      required: [revision]
      properties:
        revision: {$ref: "#/components/schemas/Revision"}

    Dropped:
      type: object
      required: [revision, dropped]
      properties:
        revision: {$ref: "#/components/schemas/Revision"}
        dropped: {type: integer, format: int64, minimum: 0, description: "Entries."}

    Resolved:
      type: object
      required: [code]
      properties:
        code: {$ref: "#/components/schemas/Digest"}

    Blob:
      type: object
      required: [digest, size]
      properties:
        digest: {$ref: "#/components/schemas/Digest"}
        size: {type: integer, format: int64, minimum: 0}

    Code:
      description: Something to compile.
      type: object
      required: [hash]
      properties:
        hash: {type: string, description: "Its digest; empty for a code that is not stored."}
        language: {type: string}
        inputs: {type: array, items: {$ref: "#/components/schemas/Param"}, nullable: true}
        outputs: {type: array, items: {$ref: "#/components/schemas/Param"}, nullable: true}
        source: {type: array, items: {$ref: "#/components/schemas/File"}, nullable: true, description: "The main file first."}
        signatures: {type: array, maxItems: 8, items: {$ref: "#/components/schemas/Signature"}, description: "Of the fields above."}

    Signature:
      type: object
      required: [key, value]
      properties:
        key: {type: string, description: "A public key, as artifactctl key create prints it."}
        value: {type: string, pattern: "^[0-9a-f]{128}$", description: Ed25519.}

    SignatureSet:
      type: object
      required: [code]
      properties:
        code: {$ref: "#/components/schemas/Digest"}
        of_code: {type: array, maxItems: 8, items: {$ref: "#/components/schemas/Signature"}}
        of_names: {type: object, additionalProperties: {type: array, maxItems: 8, items: {$ref: "#/components/schemas/Signature"}}}
        of_entries: {type: object, additionalProperties: {type: array, maxItems: 8, items: {$ref: "#/components/schemas/Signature"}}, description: "By ID."}

    File:
      type: object
      required: [path, blob]
      properties:
        path: {type: string, description: "Relative to the folder of the main file."}
        blob: {$ref: "#/components/schemas/Blob"}

    Param:
      type: object
      required: [name, dtype]
      properties:
        name: {type: string}
        dtype: {type: string, enum: [bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16, float32, float64]}
        axes: {type: array, items: {$ref: "#/components/schemas/Axis"}, nullable: true, description: "Null if even the rank is open."}

    Axis:
      type: object
      required: [size]
      properties:
        size: {type: integer, format: int64, description: "-1 if open."}
        name: {type: string, description: "Open axes with equal names have equal sizes."}

    Target:
      description: What a machine needs to run an entry.
      type: object
      required: [os, arch, abi]
      properties:
        os: {type: string}
        arch: {type: string}
        abi: {type: integer, format: int64}
        features: {type: array, items: {type: string}, description: "Required CPU features, sorted."}

    Edge:
      description: A dependency.
      type: object
      required: [kind, to]
      properties:
        kind: {type: string, enum: [name, code, entry]}
        to: {type: string, description: "A name, a code hash or an entry ID."}

    Entry:
      description: One compiled variant of a code.
      type: object
      required: [format, code, kind, backend, target, guards, program]
      properties:
        format: {type: integer, format: int64, description: "1."}
        code: {$ref: "#/components/schemas/Digest"}
        kind: {type: string, enum: [precompiled, jit], description: "A jit entry may be evicted, and so may any entry with an origin."}
        backend: {type: string, description: "The compiler's version and options."}
        target: {$ref: "#/components/schemas/Target"}
        guards: {type: object, description: "A serialized guard manager."}
        program: {$ref: "#/components/schemas/Blob"}
        libraries: {type: array, items: {$ref: "#/components/schemas/Blob"}}
        constants: {type: array, items: {$ref: "#/components/schemas/Blob"}}
        edges: {type: array, items: {$ref: "#/components/schemas/Edge"}}
        annotation: {type: string, description: "Its label in traces and lists."}
        compile_seconds: {type: number, description: "How long it took to build."}
        origin: {$ref: "#/components/schemas/Origin"}
        signatures: {type: array, maxItems: 8, items: {$ref: "#/components/schemas/Signature"}, description: "Of all but compile_seconds and origin. They are no part of the ID."}

    Origin:
      description: Where an entry came from, for people. It is no part of the ID. A cluster of version 1 drops it.
      type: object
      properties:
        job: {type: string, description: "Up to 255 bytes, as are label and host."}
        label: {type: string, description: "Such as torch/mymodel.Llama.forward. Codes may share one."}
        host: {type: string}
        reason: {type: string, description: "Why its publisher missed, in up to 1,024 bytes."}
        traits: {type: object, maxProperties: 32, additionalProperties: {type: string}, description: "What it was compiled for. Names have up to 64 bytes, and values 512."}

    Record:
      description: An entry as it is stored.
      allOf:
        - {$ref: "#/components/schemas/Entry"}
        - type: object
          required: [published]
          properties:
            published: {$ref: "#/components/schemas/Revision"}
            time: {type: string, format: date-time, description: "When it was published, unless that was at cluster version 1."}
            publisher: {type: string, description: "The name of the token."}
            inherited: {type: array, items: {$ref: "#/components/schemas/Edge"}, description: "What the code handed down at that revision."}
            closed: {allOf: [{$ref: "#/components/schemas/Revision"}], description: "The first revision without the entry."}
            cause: {type: string, description: "Why it was closed."}
            scope: {type: string, description: "The shared scope that has it. Absent if the request's own scope does."}

    Entries:
      type: object
      required: [entries]
      properties:
        entries:
          type: array
          items:
            allOf:
              - {$ref: "#/components/schemas/Record"}
              - {type: object, required: [id], properties: {id: {$ref: "#/components/schemas/Digest"}}}

    EntriesReset:
      description: It needs a job, a label or both.
      type: object
      additionalProperties: false
      properties:
        job: {type: string}
        label: {type: string}
        dry_run: {type: boolean, description: "Only count them."}

    Strategy:
      type: object
      properties:
        own: {$ref: "#/components/schemas/Action"}
        calls: {allOf: [{$ref: "#/components/schemas/Action"}], description: "For what the code calls."}

    SeenShape:
      description: The shapes of one rank that an input has had.
      type: object
      required: [input, sizes]
      properties:
        input: {type: integer, format: int64, minimum: 0}
        sizes: {type: array, items: {type: integer, format: int64}, description: "-1 where the size has varied."}

    Publication:
      type: object
      required: [code]
      properties:
        code: {$ref: "#/components/schemas/Code"}
        name: {type: string, description: "To point at the code."}
        name_signatures: {type: array, maxItems: 8, items: {$ref: "#/components/schemas/Signature"}, description: "Of the name for this code."}
        entries: {type: array, items: {$ref: "#/components/schemas/Entry"}}
        began: {allOf: [{$ref: "#/components/schemas/Revision"}], description: "The revision that the compile saw."}
        depends: {type: array, items: {$ref: "#/components/schemas/Edge"}, description: "For these entries and all later ones of the code."}
        frame: {type: array, items: {$ref: "#/components/schemas/SeenShape"}}

    Cursor:
      type: object
      required: [history, revision]
      properties:
        history: {type: string, description: "A restore or a recovery starts a new one."}
        revision: {$ref: "#/components/schemas/Revision"}

    State:
      allOf:
        - {$ref: "#/components/schemas/Cursor"}
        - type: object
          required: [code, names, entries]
          properties:
            code: {$ref: "#/components/schemas/Code"}
            names: {type: array, items: {type: string}, nullable: true}
            entries: {type: array, items: {$ref: "#/components/schemas/Record"}, nullable: true, description: "Oldest first."}
            strategy: {$ref: "#/components/schemas/Strategy"}
            frame: {type: array, items: {$ref: "#/components/schemas/SeenShape"}}
            depends: {type: array, items: {$ref: "#/components/schemas/Edge"}, description: "What new entries inherit."}
            invalidated: {allOf: [{$ref: "#/components/schemas/Revision"}], description: "The last invalidation that reached the code."}
            name_signatures: {type: object, additionalProperties: {type: array, maxItems: 8, items: {$ref: "#/components/schemas/Signature"}}, description: "By name, with those that pointed at the code earlier."}

    Summary:
      type: object
      required: [code, names, precompiled, jit, bytes]
      properties:
        code: {$ref: "#/components/schemas/Digest"}
        names: {type: array, items: {type: string}}
        precompiled: {type: integer, format: int64, minimum: 0}
        jit: {type: integer, format: int64, minimum: 0}
        bytes: {type: integer, format: int64, minimum: 0, description: "Source and entries, each blob counted once."}
        language: {type: string}
        label: {type: string, description: "Of the newest entry that has one."}
        jobs: {type: array, items: {type: string}, description: "Those that published its valid entries."}
        time: {type: string, format: date-time, description: "Of its newest valid entry, as are publisher and host."}
        publisher: {type: string}
        host: {type: string}
        hits: {$ref: "#/components/schemas/Count"}
        seconds_saved: {type: number}
        last_hit: {type: string, format: date-time}

    Invalidation:
      type: object
      required: [roots]
      properties:
        roots: {type: array, items: {$ref: "#/components/schemas/Edge"}, description: "A code, or the name of one, also loses its own entries. So does a label."}
        dry_run: {type: boolean}

    Fallout:
      type: object
      required: [revision, count, fallen]
      properties:
        revision: {$ref: "#/components/schemas/Revision"}
        count: {type: integer, format: int64, minimum: 0}
        fallen: {type: array, items: {$ref: "#/components/schemas/Fallen"}, description: "Nearest to the roots first; cut short, except in a dry run."}

    Fallen:
      type: object
      required: [code, entry, via, after]
      properties:
        code: {$ref: "#/components/schemas/Digest"}
        entry: {$ref: "#/components/schemas/Digest"}
        via: {$ref: "#/components/schemas/Edge"}
        after: {type: integer, format: int64, description: "The index of the entry whose invalidation broke that edge, or -1."}

    Binding:
      description: One that was made at cluster version 1, has no revision, time or action. That of a job has no revision or action.
      type: object
      required: [code]
      properties:
        code: {$ref: "#/components/schemas/Digest"}
        revision: {$ref: "#/components/schemas/Revision"}
        time: {type: string, format: date-time}
        action: {type: string, enum: [load, tag, rollback]}
        token: {type: string, description: "The name of the token that made it."}
        current: {type: boolean, description: "The name points at the code now."}
        previous: {type: boolean, description: "A rollback would return here."}
        rolled_back: {type: boolean, description: "A rollback has undone it, and later ones pass over it."}
        removed: {type: boolean, description: "The store no longer holds the code."}

    Tag:
      type: object
      additionalProperties: false
      required: [name, code]
      properties:
        name: {type: string}
        code: {$ref: "#/components/schemas/Digest"}

    Untag:
      type: object
      additionalProperties: false
      required: [name]
      properties:
        name: {type: string}

    Rollback:
      type: object
      additionalProperties: false
      required: [name]
      properties:
        name: {type: string}
        from: {allOf: [{$ref: "#/components/schemas/Digest"}], description: "It is a conflict unless the name points at this code."}

    Move:
      description: Its fallout is the entries that depended on the name.
      allOf:
        - {$ref: "#/components/schemas/Fallout"}
        - type: object
          required: [name, code, entries]
          properties:
            name: {type: string}
            code: {$ref: "#/components/schemas/Digest"}
            previous: {allOf: [{$ref: "#/components/schemas/Digest"}], description: "What the name pointed at until then, which may be the same code."}
            entries: {allOf: [{$ref: "#/components/schemas/Count"}], description: "The code's valid entries."}

    RemoveOptions:
      type: object
      additionalProperties: false
      properties:
        force: {type: boolean, description: "Invalidate the entries that depend on the code."}
        dry_run: {type: boolean}

    Removal:
      description: Its fallout is the entries of other codes that depended on the code.
      allOf:
        - {$ref: "#/components/schemas/Fallout"}
        - type: object
          required: [code, names, entries]
          properties:
            code: {$ref: "#/components/schemas/Digest"}
            names: {type: array, items: {type: string}, description: "Deleted with it."}
            entries: {allOf: [{$ref: "#/components/schemas/Count"}], description: "Its valid entries."}
            previous_of: {type: array, items: {type: string}, description: "The names that a rollback would have pointed at it."}

    Claim:
      type: object
      required: [subject, variant, worker]
      properties:
        subject: {allOf: [{$ref: "#/components/schemas/Digest"}], description: "One compile of each subject runs at a time."}
        variant: {allOf: [{$ref: "#/components/schemas/Digest"}], description: "A failure reaches only those who wait with the same variant."}
        worker: {type: string, description: "Unique to this attempt."}
        awaits: {type: string, description: "The holder that the last answer named."}
        renew: {type: boolean, description: "Only extend a lease that is held."}
        release: {type: boolean}
        failure: {type: string, description: "With release, why the compile failed."}

    Lease:
      type: object
      required: [revision, holder]
      properties:
        revision: {$ref: "#/components/schemas/Revision"}
        holder: {type: string}
        failure: {type: string, description: "Why the awaited compile failed."}

    Event:
      allOf:
        - {$ref: "#/components/schemas/Cursor"}
        - type: object
          required: [kind]
          properties:
            kind: {type: string, enum: [publish, name, reset, invalidate, strategy, evict, put, delete, progress, resync], description: "After resync, read everything again."}
            code: {$ref: "#/components/schemas/Digest"}
            name: {type: string}
            namespace: {type: string}
            key: {type: string}
            scope: {type: string, description: "Absent for the scope default."}

    Call:
      type: object
      required: [code]
      properties:
        code: {type: string, description: "A name, or a unique prefix of a hash."}
        run_only: {type: boolean}
        revision: {allOf: [{$ref: "#/components/schemas/Revision"}], description: "Pins the names and entries."}
        seed: {type: integer, format: int64, minimum: 0}
        profile: {type: boolean}
        resolved_from: {type: string, description: "The name that the client resolved to the hash in code. A node with trusted keys checks it."}

    Answer:
      type: object
      required: [code, entry, source, arena_bytes]
      properties:
        code: {$ref: "#/components/schemas/Digest"}
        entry: {$ref: "#/components/schemas/Digest"}
        source: {type: string, enum: [precompiled, cached, compiled]}
        arena_bytes: {type: integer, format: int64, minimum: 0}
        profile: {type: array, items: {$ref: "#/components/schemas/Span"}}

    Span:
      description: The time that one task took.
      type: object
      required: [name, kernel, start_ns, duration_ns, thread]
      properties:
        name: {type: string}
        kernel: {type: string}
        start_ns: {type: integer, format: int64, minimum: 0}
        duration_ns: {type: integer, format: int64, minimum: 0}
        thread: {type: integer, format: int64, minimum: 0}

    Tally:
      description: Look-ups since the last report.
      type: object
      required: [client]
      properties:
        client: {type: string, description: "worker or torch, for instance; an unknown kind counts as other."}
        hits: {type: integer, format: int64, minimum: 0}
        misses: {type: object, additionalProperties: {$ref: "#/components/schemas/Count"}, description: "By cause: absent, invalidated, target, backend, guards or unavailable."}
        seconds_saved: {type: number, description: "What the hits once took to compile."}
        used: {type: array, items: {$ref: "#/components/schemas/Digest"}, description: "Codes whose jit entries have run. They count as used, for eviction."}
        served: {type: array, items: {$ref: "#/components/schemas/Served"}, description: "An item for each hit, which its code's summary counts."}

    Served:
      type: object
      required: [code]
      properties:
        code: {$ref: "#/components/schemas/Digest"}
        seconds_saved: {type: number, minimum: 0, maximum: 10000000}

    Usage:
      type: object
      required: [codes, entries, objects, blobs, bytes]
      properties:
        codes: {type: integer, format: int64, minimum: 0}
        entries: {type: integer, format: int64, minimum: 0}
        objects: {type: integer, format: int64, minimum: 0}
        blobs: {type: integer, format: int64, minimum: 0}
        bytes: {type: integer, format: int64, minimum: 0, description: "What --max-size limits."}

    Node:
      type: object
      required: [id, address, role, revision]
      properties:
        id: {type: string}
        address: {type: string}
        role: {type: string, enum: [leader, follower, replica]}
        revision: {$ref: "#/components/schemas/Revision"}
        problem: {type: string, description: "Why it is unreachable or unwell."}
        version: {type: integer, minimum: 2, description: "The latest cluster version that it speaks. Left out if that is 1, or if it did not answer."}

    Status:
      allOf:
        - {$ref: "#/components/schemas/Cursor"}
        - type: object
          required: [leader, usage, nodes]
          properties:
            leader: {type: string, description: "An ID."}
            usage: {$ref: "#/components/schemas/Usage"}
            nodes: {type: array, items: {$ref: "#/components/schemas/Node"}}
            version: {type: integer, minimum: 1, description: "The cluster version. A node that speaks only version 1 leaves it out."}
            bucket: {type: string, description: "The URL of the S3 tier, if the cluster has one."}
            bucket_lacks: {type: integer, format: int64, minimum: 1, description: "Large blobs that have yet to be moved there, or that it has lost."}

    Verification:
      type: object
      required: [node, revision, checksum, blobs, bytes, repaired, problems]
      properties:
        node: {type: string, description: "An ID, or the URL of the bucket, which has no checksum."}
        revision: {$ref: "#/components/schemas/Revision"}
        checksum: {type: string, description: "Of the whole state; equal on every node."}
        blobs: {type: integer, format: int64, minimum: 0}
        bytes: {type: integer, format: int64, minimum: 0}
        repaired: {type: integer, format: int64, minimum: 0}
        problems: {type: array, items: {type: string}, description: "What is still wrong."}

    Collection:
      type: object
      required: [codes, blobs, bytes]
      properties:
        codes: {type: integer, format: int64, minimum: 0}
        blobs: {type: integer, format: int64, minimum: 0}
        bytes: {type: integer, format: int64, minimum: 0}
        problems: {type: array, items: {type: string}, description: "Nodes that could not give the space back yet."}

    Quota:
      type: object
      required: [limit]
      properties:
        scope: {type: string, description: "With a final *, all that start so, together. If empty, the request's own."}
        namespace: {type: string, description: "If empty, the whole scope. codes stands for its codes and entries."}
        limit: {type: integer, format: int64, minimum: 0}
        used: {type: integer, format: int64, minimum: 0, description: "Only in an answer."}

    SpaceUse:
      type: object
      description: What a scope, a namespace or a code names. Blobs count in full, whoever else has them.
      required: [scope, entries, objects, bytes]
      properties:
        scope: {type: string}
        namespace: {type: string}
        code: {$ref: "#/components/schemas/Digest"}
        names: {type: array, items: {type: string}, description: "Of the code, or else its label."}
        entries: {type: integer, format: int64, minimum: 0}
        objects: {type: integer, format: int64, minimum: 0}
        bytes: {type: integer, format: int64, minimum: 0}
        quota: {type: integer, format: int64, minimum: 0}

    SpaceReport:
      type: object
      description: The last three fields describe the whole store, and are 0 for a token that is not an admin.
      required: [scopes, namespaces, codes, quotas, stored, collectable, retained]
      properties:
        scopes: {type: array, items: {$ref: "#/components/schemas/SpaceUse"}, description: "Largest first."}
        namespaces: {type: array, items: {$ref: "#/components/schemas/SpaceUse"}, description: "Largest first."}
        codes: {type: array, items: {$ref: "#/components/schemas/SpaceUse"}, description: "The largest 1,000."}
        quotas: {type: array, items: {$ref: "#/components/schemas/Quota"}}
        stored: {type: integer, format: int64, minimum: 0, description: "With shared blobs counted once."}
        collectable: {type: integer, format: int64, minimum: 0, description: "What a collection would free now."}
        retained: {type: integer, format: int64, minimum: 0, description: "What more it would free with no retention."}

    Write:
      type: object
      required: [kind, scope]
      properties:
        kind: {type: string, enum: [object, entry, name]}
        scope: {type: string}
        token: {type: string, description: "The name of the token that wrote it."}
        time: {type: string, format: date-time, description: "Absent if it was written at cluster version 1."}
        namespace: {type: string}
        key: {type: string}
        blob: {$ref: "#/components/schemas/Blob"}
        code: {$ref: "#/components/schemas/Digest"}
        entry: {$ref: "#/components/schemas/Digest"}
        name: {type: string}
        after: {allOf: [{$ref: "#/components/schemas/Digest"}], description: "The code that a name points at after a purge; absent if it is gone then."}

    Writes:
      type: object
      required: [writes]
      properties:
        writes: {type: array, items: {$ref: "#/components/schemas/Write"}, description: "It may be empty although more follow."}
        next: {type: string, description: "Where the next page starts; absent on the last."}

    Purge:
      type: object
      required: [token]
      properties:
        token: {type: string, description: "Its name."}
        since: {type: string, format: date-time, description: "Rounded down to a second. If absent, for ever."}
        dry_run: {type: boolean}
        from: {type: string, description: "The next of the page before."}

    Backup:
      allOf:
        - {$ref: "#/components/schemas/Cursor"}
        - type: object
          required: [usage]
          properties:
            usage: {$ref: "#/components/schemas/Usage"}
            loss: {type: string, description: "For a person: the blobs that the store had lost, and their users."}

    Grant:
      type: object
      required: [name, roles]
      properties:
        name: {type: string}
        roles: {type: array, items: {type: string, enum: [read, write, execute, admin]}}
        namespaces: {type: array, items: {type: string}, description: "If given, the only ones that it reaches. codes stands for all codes. A final * matches any ending of a cache's name, and * alone matches everything."}
        scopes: {type: array, items: {type: string}, description: "Where its roles hold. A final * matches any ending, but only * alone matches default. With neither list, the token has default. With either, start its secret with artifactd_scoped_."}
        read_scopes: {type: array, items: {type: string}, description: "Those that it may only read."}

    TokenRequest:
      allOf:
        - {$ref: "#/components/schemas/Grant"}
        - type: object
          required: [sha256]
          properties:
            sha256: {allOf: [{$ref: "#/components/schemas/Digest"}], description: "Of the secret."}
            lifetime: {type: integer, format: int64, minimum: 0, description: "In seconds; 0 is for ever."}

    Token:
      allOf:
        - {$ref: "#/components/schemas/Grant"}
        - type: object
          required: [created]
          properties:
            created: {type: string, format: date-time}
            expires: {type: string, format: date-time}

    AuditRecord:
      type: object
      required: [serial, time, revision, action, subject]
      properties:
        serial: {type: integer, format: int64, minimum: 0}
        time: {type: string, format: date-time}
        revision: {$ref: "#/components/schemas/Revision"}
        token: {type: string, description: "Its name."}
        address: {type: string}
        action: {type: string}
        subject: {type: string}
