// Package folders shares a compiler's cache folder between workers, through a store.
// docs/reference/folders.md gives the rules as users see them.
//
// A folder's name and the host's fingerprint make one code (key.go). A snapshot is one
// entry of it: a manifest (manifest.go), and packs that hold the files' contents (pack.go).
// The newest entry is the head. Each publication closes the entries before it.
//
// On a worker, a ledger (ledger.go) records which files of the folder are shared, and
// which are the user's. Before the job starts (start.go), the worker waits for whoever is
// building the folder (lease.go) and brings the shared files to the head (restore.go).
// While the job runs, a watcher (watch.go) enters settled changes in the ledger, and then
// combines them with the head (combine.go) into a new snapshot (publish.go).
package folders
