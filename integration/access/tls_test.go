package access_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/artifactd/artifactd/client"
	"github.com/artifactd/artifactd/internal/access"
	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// certify makes a certificate for loopback. With no issuer it is an authority.
func certify(t *testing.T, name string, issuer *tls.Certificate, usage ...x509.ExtKeyUsage) *tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, ExtKeyUsage: usage,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: issuer == nil, BasicConstraintsValid: true,
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// save writes a certificate to stem.crt and its key to stem.key, and returns the flags that name them.
func save(t *testing.T, stem string, c *tls.Certificate) []string {
	key, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	must(t, err)
	must(t, os.WriteFile(stem+".crt", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Leaf.Raw}), 0o600))
	must(t, os.WriteFile(stem+".key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	return []string{"--tls-cert", stem + ".crt", "--tls-key", stem + ".key"}
}

func trusting(authority *tls.Certificate) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(authority.Leaf)
	return config
}

// startSecure starts the nodes, and returns an admin's client of each once it is ready.
func startSecure(t *testing.T, c *testcluster.Cluster, authority *tls.Certificate) (clients []*client.Client) {
	for _, n := range c.Nodes {
		n.Start()
	}
	for _, n := range c.Nodes {
		testcluster.Eventually(t, func() error { return getSecure(t, n, "/readyz", trusting(authority), "") })
		one, err := client.New([]string{"https://" + n.Address},
			client.WithToken(root), client.WithAuthorities(trusting(authority).RootCAs), client.WithPatience(testcluster.Patience))
		must(t, err)
		t.Cleanup(func() { _ = one.Close() })
		clients = append(clients, one)
	}
	return clients
}

// getSecure makes a request as a node with the given admin token would.
func getSecure(t *testing.T, n *testcluster.Node, path string, config *tls.Config, token string) error {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+n.Address+path, nil)
	must(t, err)
	access.Config{Token: token}.Signer()(request)
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if a := answerIn(response); a.status != http.StatusOK {
		return &a.Refusal
	}
	return nil
}

func TestAClusterWorksOverMutualTLS(t *testing.T) {
	t.Parallel()
	dir, authority := t.TempDir(), certify(t, "authority", nil)
	ca := save(t, filepath.Join(dir, "ca"), authority)[1]
	c := plan(t, 3, "--token", root, "--tls-ca", ca)
	for _, n := range c.Nodes {
		n.Flags = append(n.Flags, save(t, filepath.Join(dir, n.ID), certify(t, n.ID, authority, x509.ExtKeyUsageServerAuth))...)
	}
	clients, n := startSecure(t, c, authority), c.Nodes[0]
	n.WaitLog("ARTIFACT_SERVER=https://" + n.Address)

	large := make([]byte, 1<<20) // travels as a file, outside the log
	_, _ = rand.Read(large)
	must(t, clients[1].PutObject(t.Context(), "redis", "k", bytes.NewReader(large), int64(len(large))))
	conn, err := tls.Dial("tcp", redisAddress(c.Nodes[2]), trusting(authority))
	must(t, err)
	if l := over(t, conn); l.redis("AUTH", root) != "+OK" || l.redis("GET", "k") != string(large) {
		t.Error("Redis over TLS did not give the object")
	}

	t.Run("no port speaks in the clear", func(t *testing.T) {
		if a := ask(t, n, "GET /healthz", nil); a.status != http.StatusBadRequest {
			t.Errorf("HTTP answers %+v", a)
		}
		if reply, err := dial(t, redisAddress(n)).tryRedis("AUTH", root); err == nil {
			t.Errorf("Redis answers %q", reply)
		}
	})

	t.Run("a peer needs both a certificate and the token", func(t *testing.T) {
		hello := func(shown *tls.Certificate, token string) error {
			config := trusting(authority)
			if shown != nil {
				config.Certificates, config.NextProtos = []tls.Certificate{*shown}, []string{"http/1.1", "artifactd-peer"}
			}
			return getSecure(t, n, "/peer/1/hello", config, token)
		}
		node := certify(t, "node", authority, x509.ExtKeyUsageServerAuth)
		must(t, hello(node, root))
		wantError(t, hello(node, "another"), "the same ARTIFACTD_TOKEN")
		wantError(t, hello(nil, root), "which show a certificate")
		if hello(certify(t, "node", certify(t, "another", nil)), root) == nil || hello(certify(t, "user", authority, x509.ExtKeyUsageClientAuth), root) == nil {
			t.Error("a certificate that is no node's has passed")
		}
	})

	t.Run("artifactctl trusts a private authority only when told to", func(t *testing.T) {
		env := []string{"ARTIFACT_SERVER=https://" + n.Address, "ARTIFACT_TOKEN=" + root}
		_, err := ctl(t, append(env, "ARTIFACT_CA="+ca), "status")
		must(t, err)
		_, err = ctl(t, env, "status")
		wantError(t, err, "unknown authority")
		_, err = ctl(t, env, "status", "--ca", filepath.Join(dir, "ca.key"))
		wantError(t, err, "has no PEM certificate")
	})

	t.Run("a new certificate is picked up, and a broken one is not", func(t *testing.T) {
		serves := func(name string) (err error) {
			for _, address := range []string{n.Address, redisAddress(n)} {
				conn, failure := tls.Dial("tcp", address, trusting(authority))
				must(t, failure)
				if got := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; got != name {
					err = fmt.Errorf("%s shows %s, not %s", address, got, name)
				}
				_ = conn.Close()
			}
			return err
		}
		must(t, os.WriteFile(filepath.Join(dir, n.ID+".key"), []byte("half a key"), 0o600))
		testcluster.Eventually(t, func() error {
			if must(t, serves(n.ID)); !strings.Contains(n.Log(), "keeping the old certificate") {
				return errors.New("the node has not looked yet")
			}
			return nil
		})
		save(t, filepath.Join(dir, n.ID), certify(t, "renewed", authority, x509.ExtKeyUsageServerAuth))
		testcluster.Eventually(t, func() error { return serves("renewed") })
	})
}

func TestNodesThatShareACertificateNeedNoAuthority(t *testing.T) {
	t.Parallel()
	authority := certify(t, "authority", nil)
	flags := save(t, filepath.Join(t.TempDir(), "all"), certify(t, "all", authority))
	clients := startSecure(t, plan(t, 2, append(flags, "--token", root)...), authority)
	must(t, clients[0].PutObject(t.Context(), "a", "k", strings.NewReader("v"), 1))
	content, _, err := clients[1].OpenObject(t.Context(), "a", "k", client.Linearizable)
	must(t, err)
	defer content.Close()
	if got, err := io.ReadAll(content); string(got) != "v" {
		t.Errorf("got %q, %v", got, err)
	}
}
