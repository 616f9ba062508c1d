package cluster_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/testing/sample"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

func TestEvictionTakesTheLeastRecentlyUsedAndNeverAPrecompiledEntry(t *testing.T) {
	t.Parallel()
	const limit = 3_000_000
	c := testcluster.Start(t, 3, "--max-size", fmt.Sprint(limit))
	all, follower, stored := c.Client(), c.Followers()[0].Client(), new(content)
	m := sample.New("m").With(artifact.JIT, "jit")
	_, err := all.Publish(t.Context(), m.Publication, m.Open)
	must(t, err)
	stored.put(t, all, "hot", 100<<10)
	for i := range 12 {
		stored.put(t, all, fmt.Sprint(i), 300<<10)
		_, err := get(t, follower, "hot", client.Linearizable)
		must(t, err)
		testcluster.Eventually(t, func() error {
			if usage := status(t, all).Usage; usage.Bytes > limit {
				return fmt.Errorf("the usage is %+v", usage)
			}
			return nil
		})
	}
	for _, n := range c.Nodes {
		for key, kept := range map[string]bool{"hot": true, "0": false, "1": false, "6": true, "11": true} {
			if _, err := get(t, n.Client(), key, client.Linearizable); (err == nil) != kept {
				t.Errorf("object %s on %s: %v", key, n.ID, err)
			}
		}
	}
	if state, err := all.State(t.Context(), m.Code.Hash); err != nil || len(state.Entries) != 1 || state.Entries[0].Kind != artifact.Precompiled {
		t.Errorf("got %+v, %v; want the precompiled entry alone", state, err)
	}
	if err := tryPut(t, all, "huge", make([]byte, limit+1)); !errors.Is(err, artifact.TooLarge) {
		t.Errorf("an object above the limit gave %v", err)
	}
	verify(t, all)
}

func TestCollectionGivesSpaceBack(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 2)
	all := c.Client()
	stored := new(content).fill(t, all, "m", 300)
	for key := range stored.objects {
		must(t, all.DeleteObject(t.Context(), namespace, key))
	}
	_, _, err := all.Reset(t.Context(), stored.models[0].Code.Hash, true)
	must(t, err)
	_, err = all.Expire(t.Context(), 0)
	must(t, err)
	freed, err := all.Collect(t.Context(), true)
	if must(t, err); freed.Blobs != 5 || len(freed.Problems) > 0 {
		t.Errorf("freed %+v, want the entry's 5 blobs", freed)
	}
	for _, n := range c.Nodes {
		info, err := os.Stat(database(n))
		if must(t, err); len(blobFiles(t, n)) != 1 || info.Size() > 512<<10 {
			t.Errorf("node %s has the files %v and a database of %d bytes; want only the source", n.ID, blobFiles(t, n), info.Size())
		}
	}
	stored = fill(t, all)
	c.Nodes[0].Kill()
	c.StartAll()
	stored.check(t, c.Nodes...)
}

func TestCollectionRacesWithUploadsAndDownloads(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, 3)
	all, m := c.Client(), sample.New("m")
	collect := func() error {
		_, _, err := all.Reset(t.Context(), m.Code.Hash, true)
		_, expireErr := all.Expire(t.Context(), 0)
		_, collectErr := all.Collect(t.Context(), false)
		return errors.Join(err, expireErr, collectErr)
	}
	_, err := all.Publish(t.Context(), m.Publication, m.Open)
	must(t, err)

	// The blob that two entries share is collected after the store has said that it has it.
	next := sample.New("m").With(artifact.Precompiled, "next")
	next.Entries = next.Entries[1:]
	_, err = all.Publish(t.Context(), next.Publication, func(b artifact.Blob) (io.ReadCloser, error) {
		if err := collect(); err != nil {
			return nil, err
		}
		return next.Open(b)
	})
	must(t, err)
	for _, blob := range next.Entries[0].Blobs() {
		r, err := c.Nodes[2].Client().OpenBlob(t.Context(), blob)
		must(t, err)
		got, _ := io.ReadAll(r)
		if _ = r.Close(); !bytes.Equal(got, next.Data[blob]) {
			t.Errorf("blob %s is wrong", blob.Digest.Short())
		}
	}

	// A download that has begun outlives its object.
	stored := new(content)
	stored.put(t, all, "slow", 16<<20)
	r, _, err := all.OpenObject(t.Context(), namespace, "slow", client.Local)
	must(t, errors.Join(err, all.DeleteObject(t.Context(), namespace, "slow"), collect()))
	defer r.Close()
	if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, stored.objects["slow"]) {
		t.Errorf("the download gave %d bytes, %v", len(got), err)
	}

	// One blob loses and gains its last reference on every node at once.
	var group errgroup.Group
	shared := sample.Bytes("shared", 40<<10)
	for _, n := range c.Nodes {
		to := n.Client()
		group.Go(func() error {
			for range 15 {
				err := tryPut(t, to, n.ID, shared)
				got, getErr := get(t, all, n.ID, client.Linearizable)
				if err = errors.Join(err, getErr, to.DeleteObject(t.Context(), namespace, n.ID), collect()); err != nil || !bytes.Equal(got, shared) {
					return errors.Join(errors.New("the object did not come back"), err)
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
	verify(t, all)
}
