package cluster_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// An etcd is three members with their default settings, which fsync every write.
type etcd struct {
	urls      []string
	processes []*exec.Cmd
	client    http.Client
}

func startEtcd(b *testing.B) *etcd {
	binary, err := exec.LookPath("etcd")
	if err != nil {
		b.Fatal("this benchmark needs etcd on the PATH, from Debian's etcd-server or conda-forge's etcd")
	}
	// gRPC, which etcd's own client speaks; its JSON gateway would slow it down.
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	e := &etcd{client: http.Client{Transport: transport}}
	var peers, members []string
	for i := range 3 {
		e.urls, peers = append(e.urls, "http://"+testcluster.FreeAddress(b)), append(peers, "http://"+testcluster.FreeAddress(b))
		members = append(members, fmt.Sprintf("e%d=%s", i, peers[i]))
	}
	dir := b.TempDir()
	for i, url := range e.urls {
		name := fmt.Sprint("e", i)
		process := exec.Command(binary, "--name", name, "--data-dir", filepath.Join(dir, name),
			"--listen-client-urls", url, "--advertise-client-urls", url,
			"--listen-peer-urls", peers[i], "--initial-advertise-peer-urls", peers[i], "--initial-cluster", strings.Join(members, ","))
		process.SysProcAttr = testcluster.DieWithParent()
		if err := process.Start(); err != nil {
			b.Fatal(err)
		}
		e.processes = append(e.processes, process)
		b.Cleanup(func() { _, _ = process.Process.Kill(), process.Wait() })
	}
	e.leader(b)
	version, _ := exec.Command(binary, "--version").Output()
	b.Log(strings.SplitN(string(version), "\n", 2)[0])
	return e
}

func (e *etcd) call(ctx context.Context, member int, method string, message []byte) ([]byte, error) {
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.urls[member]+"/etcdserverpb."+method, bytes.NewReader(frame))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/grpc")
	request.Header.Set("Te", "trailers")
	response, err := e.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil || response.Trailer.Get("Grpc-Status") != "0" {
		return nil, errors.Join(err, fmt.Errorf("etcd refused %s: %s", method, response.Header.Get("Grpc-Message")))
	}
	return answer[5:], nil
}

func (e *etcd) put(ctx context.Context, member int, key string, value []byte) error {
	message := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), key)
	_, err := e.call(ctx, member, "KV/Put", protowire.AppendBytes(protowire.AppendTag(message, 2, protowire.BytesType), value))
	return err
}

func (e *etcd) leader(b *testing.B) (member int) {
	testcluster.Eventually(b, func() error {
		for member = range e.urls {
			// StatusResponse.header.member_id against StatusResponse.leader.
			status, err := e.call(b.Context(), member, "Maintenance/Status", nil)
			header, _ := protowire.ConsumeBytes(field(status, 1))
			if leader := field(status, 4); err == nil && leader != nil && bytes.Equal(field(header, 2), leader) {
				return nil
			}
		}
		return errors.New("etcd has no leader")
	})
	return member
}

func field(message []byte, want protowire.Number) []byte {
	for {
		number, _, n := protowire.ConsumeField(message)
		if n < 0 {
			return nil
		}
		if _, _, tag := protowire.ConsumeTag(message); number == want {
			return message[tag:n]
		}
		message = message[n:]
	}
}
