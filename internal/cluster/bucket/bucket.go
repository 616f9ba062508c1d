// Package bucket reads and writes the objects under one prefix of an S3-compatible bucket.
// The SDK signs each request, and repeats one that is throttled or fails, even with status 200.
// This package adds a limit on stalls, and errors that name their cause.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
	"golang.org/x/sync/errgroup"
)

const (
	attempts        = 4
	maxBackoff      = 500 * time.Millisecond
	idleConnections = 64
	deletions       = 16  // at once
	maxPrefix       = 900 // bytes; a key may have 1,024
)

// A Location is a bucket, and a prefix that is empty or ends in a slash.
type Location struct{ Bucket, Prefix string }

// ParseLocation reads s3://BUCKET[/PREFIX]. Its error does not quote the text, which may hold a secret.
func ParseLocation(text string) (Location, error) {
	rest, isS3 := strings.CutPrefix(strings.TrimSpace(text), "s3://")
	name, prefix, _ := strings.Cut(rest, "/")
	if !isS3 || name == "" || strings.ContainsAny(rest, "@?#") || strings.ContainsAny(name, ": ") {
		return Location{}, errors.New("is not s3://BUCKET[/PREFIX]; credentials go in the AWS_* variables, and a server in --s3-endpoint")
	}
	prefix = strings.Trim(prefix, "/")
	if prefix == "" {
		return Location{Bucket: name}, nil
	}
	// Some servers tidy such a path, so that a listing would not show what was written.
	if !fs.ValidPath(prefix) || prefix == "." || strings.ContainsFunc(prefix, unicode.IsControl) || len(prefix) > maxPrefix {
		return Location{}, fmt.Errorf(`needs a prefix of at most %d bytes of UTF-8, with no control character and no empty, "." or ".." folder`, maxPrefix)
	}
	return Location{name, prefix + "/"}, nil
}

func (l Location) String() string { return strings.TrimSuffix("s3://"+l.Bucket+"/"+l.Prefix, "/") }

// CheckEndpoint refuses what is not the URL of a server. Like ParseLocation, it does not quote it.
func CheckEndpoint(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return errors.New("is not http://HOST[:PORT] or https://HOST[:PORT], with no user or password")
	}
	return nil
}

// A Client is safe for concurrent use. Its keys are relative to its prefix.
type Client struct {
	Location
	api *s3.Client
}

// New returns a client with the credentials, region and other settings of the AWS_* variables and files.
// It contacts nothing. endpoint may be empty.
func New(ctx context.Context, location Location, endpoint string) (*Client, error) {
	transport := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.MaxIdleConnsPerHost = idleConnections })
	settings, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(transport), config.WithLogger(logging.Nop{}), config.WithDefaultRegion("us-east-1"))
	if err != nil {
		return nil, fmt.Errorf("reading the AWS settings: %w", err)
	}
	api := s3.NewFromConfig(settings, func(o *s3.Options) {
		if endpoint != "" {
			o.BaseEndpoint = &endpoint
		}
		o.Credentials = namedFailures{o.Credentials}
		o.UsePathStyle = o.BaseEndpoint != nil
		// Several other servers reject the SDK's checksums. TLS or the signature covers an upload, and the caller checks a download.
		o.RequestChecksumCalculation, o.ResponseChecksumValidation = aws.RequestChecksumCalculationWhenRequired, aws.ResponseChecksumValidationWhenRequired
		o.Retryer = retry.NewStandard(func(r *retry.StandardOptions) {
			r.MaxAttempts, r.MaxBackoff, r.RateLimiter = attempts, maxBackoff, ratelimit.None
		})
	})
	if endpoint := api.Options().BaseEndpoint; endpoint != nil {
		if err := CheckEndpoint(*endpoint); err != nil { // the SDK's error would quote it
			return nil, fmt.Errorf("the endpoint in the AWS settings %w", err)
		}
	}
	return &Client{Location: location, api: api}, nil
}

func (c *Client) key(key string) *string { return aws.String(c.Prefix + key) }

// List calls visit with each page of the keys that start with prefix.
func (c *Client) List(ctx context.Context, prefix string, visit func(keys []string) error) error {
	pages := s3.NewListObjectsV2Paginator(c.api, &s3.ListObjectsV2Input{Bucket: &c.Bucket, Prefix: c.key(prefix)})
	for pages.HasMorePages() {
		page, err := request(ctx, c, readStall, func(w *watchdog) (*s3.ListObjectsV2Output, error) { return pages.NextPage(w.ctx) })
		if err != nil {
			return err
		}
		keys := make([]string, len(page.Contents))
		for i, object := range page.Contents {
			keys[i] = strings.TrimPrefix(aws.ToString(object.Key), c.Prefix)
		}
		if err := visit(keys); err != nil {
			return err
		}
	}
	return nil
}

// Delete removes objects, which need not exist. It sends a request for each, since not every server has DeleteObjects.
func (c *Client) Delete(ctx context.Context, keys ...string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(deletions)
	for _, key := range keys {
		group.Go(func() error {
			_, err := request(ctx, c, writeStall, func(w *watchdog) (*s3.DeleteObjectOutput, error) {
				return c.api.DeleteObject(w.ctx, &s3.DeleteObjectInput{Bucket: &c.Bucket, Key: c.key(key)})
			})
			return ignoreAbsent(err)
		})
	}
	return group.Wait()
}
