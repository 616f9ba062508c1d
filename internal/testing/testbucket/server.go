// Package testbucket gives tests a prefix in a bucket of a real SeaweedFS, on loopback.
package testbucket

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/artifactd/artifactd/internal/testing/testcluster"
)

// The server's one bucket, and its credentials.
const (
	Name      = "artifacts"
	AccessKey = "test-access-key"
	SecretKey = "test-secret-key"
)

// UseStaticCredentials replaces the process's AWS_* variables, which the nodes that it starts inherit.
// The SDK then reads none of the user's files, and never looks for an instance's metadata.
var UseStaticCredentials = sync.OnceFunc(func() {
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": AccessKey, "AWS_SECRET_ACCESS_KEY": SecretKey, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		_ = os.Setenv(name, value)
	}
})

// shared is the server, which runs while any test uses it.
var shared struct {
	sync.Mutex
	users int
	url   string
	stop  func()
}

// NeedServer skips the test if SeaweedFS is not installed, except in CI.
func NeedServer(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath("weed"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("it needs SeaweedFS's weed on the PATH; see .ci/clients")
	}
}

// useServer returns the server's URL.
func useServer(t testing.TB) string {
	t.Helper()
	NeedServer(t)
	UseStaticCredentials()
	shared.Lock()
	defer shared.Unlock()
	if shared.users == 0 {
		startServer(t)
	}
	shared.users++
	t.Cleanup(func() {
		shared.Lock()
		defer shared.Unlock()
		if shared.users--; shared.users == 0 {
			shared.stop()
		}
	})
	return shared.url
}

func startServer(t testing.TB) {
	t.Helper()
	dir, err := os.MkdirTemp("", "artifactd-test-bucket-") //nolint:usetesting // it outlives the test that starts it
	testcluster.Must(t, err)
	args := []string{
		"server", "-dir=" + dir, "-ip=127.0.0.1", "-master.peers=none", "-master.telemetry=false", "-s3", "-s3.port.iceberg=0",
		"-volume.max=64", "-master.volumeSizeLimitMB=4096", "-volume.preStopSeconds=0",
	}
	var ports []string
	for _, flag := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc", "s3.port"} {
		address := testcluster.FreeAddress(t)
		_, port, _ := strings.Cut(address, ":")
		args, ports, shared.url = append(args, "-"+flag+"="+port), append(ports, port), "http://"+address
	}
	server := exec.Command("weed", args...)
	server.Dir, server.SysProcAttr = dir, testcluster.DieWithParent()
	testcluster.Must(t, server.Start())
	shared.stop = func() {
		_ = server.Process.Signal(syscall.SIGKILL)
		_ = server.Wait()
		_ = os.RemoveAll(dir)
		for _, port := range ports {
			sockets, _ := filepath.Glob("/tmp/seaweedfs-*-" + port + ".sock") // it has no flag for most of them
			for _, socket := range sockets {
				_ = os.Remove(socket)
			}
		}
	}
	api := newAPI(shared.url)
	testcluster.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		_, _ = api.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: aws.String(Name)})
		_, err := api.PutObject(ctx, &s3.PutObjectInput{Bucket: aws.String(Name), Key: aws.String("ready"), Body: strings.NewReader(strings.Repeat("x", 4096))})
		return err
	})
}

func newAPI(url string) *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: &url, UsePathStyle: true, Region: "us-east-1", RetryMaxAttempts: 1,
		Credentials: credentials.NewStaticCredentialsProvider(AccessKey, SecretKey, ""),
	})
}
