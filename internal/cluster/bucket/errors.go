package bucket

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"

	"github.com/artifactd/artifactd/artifact"
)

const (
	readStall  = 5 * time.Second
	writeStall = 20 * time.Second // a server may sync a whole part before it answers
)

// ErrAbsent is matched when the bucket answers that it lacks an object, or the part of it that was asked for.
// Any other failure matches [artifact.Unavailable].
var ErrAbsent = errors.New("the bucket lacks the object")

// ErrMisconfigured is matched too if trying again is of no use, since the credentials, the region or the bucket's name are wrong.
var ErrMisconfigured = errors.New("check --s3, --s3-endpoint and the AWS_* variables")

// causes explains the codes of errors that only a change of settings cures.
var causes = map[string]string{
	"NoSuchBucket":                 "does not exist",
	"InvalidBucketName":            "does not exist",
	"InvalidAccessKeyId":           "does not know the access key ID in the credentials",
	"SignatureDoesNotMatch":        "rejects the secret access key in the credentials",
	"ExpiredToken":                 "rejects the session token in the credentials",
	"InvalidToken":                 "rejects the session token in the credentials",
	"AccessDenied":                 "denies access to these credentials",
	"PermanentRedirect":            "is in another region than AWS_REGION",
	"AuthorizationHeaderMalformed": "is in another region than AWS_REGION",
}

// explain rewords an error. It leaves out a server's message, which may quote the request and its session token.
func (c *Client) explain(w *watchdog, err error) error {
	unavailable := func(cause any) error {
		return artifact.Refuse(artifact.Unavailable, "the bucket %s %v", c.Location, cause)
	}
	if none, ok := errors.AsType[credentialsError](err); ok {
		return fmt.Errorf("%w; %w", unavailable(fmt.Sprint("needs credentials, and none were found: ", none.error)), ErrMisconfigured)
	}
	if w.ctx.Err() != nil {
		return unavailable(fmt.Sprint("did not answer: ", context.Cause(w.ctx)))
	}
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		code := answer.ErrorCode()
		switch cause, known := causes[code]; {
		case code == "NoSuchKey" || code == "NoSuchUpload" || code == "InvalidRange":
			return fmt.Errorf("%w (%s)", ErrAbsent, code)
		case known:
			return fmt.Errorf("%w (%s); %w", unavailable(cause), code, ErrMisconfigured)
		}
		return unavailable(fmt.Sprintf("answered with the error %.80q", code))
	}
	if unsent, ok := errors.AsType[*url.Error](err); ok {
		return unavailable(fmt.Sprint("cannot be reached: ", unsent.Err))
	}
	return unavailable(fmt.Sprint("cannot be used: ", err))
}

// namedFailures gives the failures of a source of credentials a type.
type namedFailures struct{ aws.CredentialsProvider }

type credentialsError struct{ error }

func (n namedFailures) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := n.CredentialsProvider.Retrieve(ctx)
	if err != nil {
		err = credentialsError{err}
	}
	return credentials, err
}

func ignoreAbsent(err error) error {
	if errors.Is(err, ErrAbsent) {
		return nil
	}
	return err
}

// A watchdog ends its context when a request has made no progress for a time.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration
}

func newWatchdog(ctx context.Context, limit time.Duration) *watchdog {
	w := &watchdog{limit: limit}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(limit, func() { w.cancel(fmt.Errorf("no progress for %v", limit)) })
	return w
}

func (w *watchdog) progress() { w.timer.Reset(w.limit) }
func (w *watchdog) pause()    { w.timer.Stop() }

func (w *watchdog) close() {
	w.pause()
	w.cancel(nil)
}

// request makes one call of the SDK under a watchdog.
func request[T any](ctx context.Context, c *Client, limit time.Duration, call func(*watchdog) (T, error)) (T, error) {
	w := newWatchdog(ctx, limit)
	defer w.close()
	output, err := call(w)
	if err != nil {
		err = c.explain(w, err)
	}
	return output, err
}
