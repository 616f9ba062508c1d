package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// An etcd is a connection to each member through grpc-go, as etcd's own client makes.
type etcd []*grpc.ClientConn

// startEtcd runs three members with their default settings, which fsync every write. keys may be nil, for no TLS.
func startEtcd(b *testing.B, keys *keys) system {
	binary, err := exec.LookPath("etcd")
	if err != nil {
		b.Fatal("this benchmark needs etcd on the PATH, from Debian's etcd-server or conda-forge's etcd")
	}
	scheme, security := "http://", insecure.NewCredentials()
	var flags, peers, members []string
	if keys != nil {
		scheme, security = "https://", credentials.NewClientTLSFromCert(keys.trust, "")
		flags = []string{"--cert-file", keys.certificate, "--key-file", keys.key, "--peer-auto-tls"}
	}
	for i := range 3 {
		peers = append(peers, scheme+testcluster.FreeAddress(b))
		members = append(members, fmt.Sprintf("e%d=%s", i, peers[i]))
	}
	var e etcd
	var pids []int
	dir := b.TempDir()
	for i, peer := range peers {
		name, address := fmt.Sprint("e", i), testcluster.FreeAddress(b)
		process := exec.Command(binary, "--name", name, "--data-dir", filepath.Join(dir, name),
			"--listen-client-urls", scheme+address, "--advertise-client-urls", scheme+address,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", strings.Join(members, ","))
		process.Args, process.SysProcAttr = append(process.Args, flags...), testcluster.DieWithParent()
		testcluster.Must(b, process.Start())
		conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(security))
		testcluster.Must(b, err)
		b.Cleanup(func() { _, _, _ = conn.Close(), process.Process.Kill(), process.Wait() })
		e, pids = append(e, conn), append(pids, process.Process.Pid)
	}
	e.leader(b)
	version, _ := exec.Command(binary, "--version").Output()
	b.Log(strings.SplitN(string(version), "\n", 2)[0])
	return system{pids: pids, leader: e.leader, put: e.put}
}

// call passes messages as unknown fields, which spares this module a dependency on etcd's.
func (e etcd) call(ctx context.Context, member int, method string, message []byte) ([]byte, error) {
	var request, answer emptypb.Empty
	request.ProtoReflect().SetUnknown(message)
	err := e[member].Invoke(ctx, "/etcdserverpb."+method, &request, &answer, grpc.WaitForReady(true))
	return answer.ProtoReflect().GetUnknown(), err
}

func (e etcd) put(ctx context.Context, member int, key string, value []byte) error {
	message := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), key)
	_, err := e.call(ctx, member, "KV/Put", protowire.AppendBytes(protowire.AppendTag(message, 2, protowire.BytesType), value))
	return err
}

func (e etcd) leader(b *testing.B) (member int) {
	ctx, cancel := context.WithTimeout(b.Context(), testcluster.Patience)
	defer cancel()
	testcluster.Eventually(b, func() error {
		for member = range e {
			// StatusResponse.header.member_id against StatusResponse.leader.
			status, err := e.call(ctx, member, "Maintenance/Status", nil)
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
