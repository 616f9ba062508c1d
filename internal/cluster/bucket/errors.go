package bucket

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go"

	"github.com/artifactd/artifactd/artifact"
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

func (c *Client) unavailable(cause string) error {
	return artifact.Refuse(artifact.Unavailable, "the bucket %s %s", c.Location, cause)
}

// explain rewords an error. It leaves out a server's message, which may quote the request and its session token.
func (c *Client) explain(w *watchdog, err error) error {
	if none, ok := errors.AsType[credentialsError](err); ok {
		return fmt.Errorf("%w; %w", c.unavailable(fmt.Sprint("needs credentials, and none were found: ", none.error)), ErrMisconfigured)
	}
	if w.ctx.Err() != nil {
		return c.unavailable(fmt.Sprint("did not answer: ", context.Cause(w.ctx)))
	}
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		code := answer.ErrorCode()
		switch cause, known := causes[code]; {
		case code == "NoSuchKey" || code == "NoSuchUpload" || code == "InvalidRange":
			return fmt.Errorf("%w (%s)", ErrAbsent, code)
		case known:
			return fmt.Errorf("%w (%s); %w", c.unavailable(cause), code, ErrMisconfigured)
		}
		return c.unavailable(fmt.Sprintf("answered with the error %.80q", code))
	}
	if unsent, ok := errors.AsType[*url.Error](err); ok {
		return c.unavailable(fmt.Sprint("cannot be reached: ", unsent.Err))
	}
	return c.unavailable(fmt.Sprint("cannot be used: ", err))
}

// namedFailures gives the failures of a source of credentials a type.
type namedFailures struct{ aws.CredentialsProvider }

type credentialsError struct{ error }

func (n namedFailures) Retrieve(ctx context.Context) (aws.Credentials, error) {
	credentials, err := n.CredentialsProvider.Retrieve(ctx)
	if errors.As(err, new(*processcreds.ProviderError)) { // which may quote the process's output
		err = errors.New("the profile's credential_process failed, or its output is not valid")
	}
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
