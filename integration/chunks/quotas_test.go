package chunks_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestQuotasAndDuHoldForBlobsThatShareChunks(t *testing.T) {
	t.Parallel()
	for _, withBucket := range []bool{false, true} {
		t.Run(fmt.Sprint("bucket=", withBucket), func(t *testing.T) {
			t.Parallel()
			prefix, flags := bucketIf(t, withBucket)
			n := testcluster.Start(t, 1, flags...).Nodes[0]
			busy, quiet := n.Client(client.WithScope("busy")), n.Client(client.WithScope("quiet"))
			space := func() *artifact.SpaceReport {
				space, err := busy.Space(t.Context())
				must(t, err)
				return space
			}
			// collect checks what du says of gc, and then of the files that are left.
			collect := func() int64 {
				t.Helper()
				before := space()
				freed, err := busy.Collect(t.Context(), false)
				must(t, err)
				stored := space().Stored
				if freed.Bytes != before.Collectable || stored != before.Stored-freed.Bytes {
					t.Errorf("du said %+v; gc freed %d, and left %d", before, freed.Bytes, stored)
				}
				testcluster.Eventually(t, func() error {
					sizes := files(n.Dir)
					if withBucket {
						sizes = prefix.Sizes("blobs/")
					}
					if got := total(sizes); max(got-stored, stored-got) > size/100 {
						return fmt.Errorf("the blobs take %d, and du says %d", got, stored)
					}
					return nil
				})
				return freed.Bytes
			}

			must(t, busy.SetQuotas(t.Context(), []artifact.Quota{{Limit: size + few}}))
			put(t, busy, "a", first)
			put(t, quiet, "a", second)
			put(t, busy, "b", third) // which adds little to the store, but is charged in full
			testcluster.Eventually(t, func() error {
				if used := space().Quotas[0].Used; used != int64(len(third)+len("test"+"b")+128) {
					return fmt.Errorf("the scope uses %d", used)
				}
				return nil
			})
			if err := check(t, busy, "a", first); !errors.Is(err, artifact.ErrNotFound) {
				t.Errorf("the oldest object, which is the others' source: %v, want a miss", err)
			}
			must(t, errors.Join(check(t, quiet, "a", second), check(t, busy, "b", third)))
			atMost(t, "the store", space().Stored, size+few)

			weights := sample.Bytes("weights", size)
			base, tuned := sample.Source("base", weights), sample.Source("tuned", sample.Edited(weights, "tuned", 0, 100, 100))
			for _, model := range []*sample.Model{base, tuned} {
				_, err := quiet.Publish(t.Context(), model.Publication, model.Open)
				must(t, err)
			}
			if codes := space().Codes; len(codes) != 2 || codes[0].Bytes != size || codes[1].Bytes != size {
				t.Errorf("the codes are %+v", codes)
			}
			removeAndCollect := func(model *sample.Model) int64 {
				_, err := quiet.RemoveCode(t.Context(), model.Code.Hash, artifact.RemoveOptions{})
				must(t, err)
				return collect()
			}
			atMost(t, "what removing a source frees", removeAndCollect(base), few)
			must(t, tuned.Check(func(b artifact.Blob) (io.ReadCloser, error) { return quiet.OpenBlob(t.Context(), b) }))
			if freed := removeAndCollect(tuned); freed < size {
				t.Errorf("removing the source's last user freed %d", freed)
			}
			if found := problems(t, busy); found != nil {
				t.Errorf("verify: %q", found)
			}
		})
	}
}
