package bucket

import (
	"context"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"

	"github.com/artifactd/artifactd/internal/system/disk"
)

// S3 takes up to 10,000 parts, of at least 5 MiB each but the last. The SDK's
// transfer manager is not used, since it copies each part into memory.
const (
	minPart       = 16 << 20
	maxParts      = 10_000
	parallelParts = 4
)

func partSize(size int64) int64 { return max(minPart, (size+maxParts-1)/maxParts) }

// Put stores an object, whole or not at all.
func (c *Client) Put(ctx context.Context, key string, content *io.SectionReader) error {
	if content.Size() > 2*minPart {
		return c.putParts(ctx, key, content)
	}
	_, err := request(ctx, c, writeStall, func(w *watchdog) (*s3.PutObjectOutput, error) {
		return c.api.PutObject(w.ctx, &s3.PutObjectInput{Bucket: &c.Bucket, Key: c.key(key), Body: w.section(content, 0, content.Size())})
	})
	return err
}

func (c *Client) putParts(ctx context.Context, key string, content *io.SectionReader) error {
	upload, err := request(ctx, c, writeStall, func(w *watchdog) (*s3.CreateMultipartUploadOutput, error) {
		return c.api.CreateMultipartUpload(w.ctx, &s3.CreateMultipartUploadInput{Bucket: &c.Bucket, Key: c.key(key)})
	})
	if err != nil {
		return err
	}
	size := partSize(content.Size())
	parts := make([]types.CompletedPart, (content.Size()+size-1)/size)
	group, partCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelParts)
	for i := range parts {
		group.Go(func() error {
			number, offset := aws.Int32(int32(i+1)), int64(i)*size
			part, err := request(partCtx, c, writeStall, func(w *watchdog) (*s3.UploadPartOutput, error) {
				body := w.section(content, offset, min(size, content.Size()-offset))
				return c.api.UploadPart(w.ctx, &s3.UploadPartInput{Bucket: &c.Bucket, Key: c.key(key), UploadId: upload.UploadId, PartNumber: number, Body: body})
			})
			if err == nil {
				parts[i] = types.CompletedPart{PartNumber: number, ETag: part.ETag}
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err // the parts stay until [Client.Abort]
	}
	return disk.Step("bucket.complete", func() error {
		// Joining many parts takes minutes, and the SDK shows nothing of the server's signs of life meanwhile.
		_, err := request(ctx, c, writeStall+time.Duration(len(parts))*time.Second, func(w *watchdog) (*s3.CompleteMultipartUploadOutput, error) {
			return c.api.CompleteMultipartUpload(w.ctx, &s3.CompleteMultipartUploadInput{
				Bucket: &c.Bucket, Key: c.key(key), UploadId: upload.UploadId, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
			})
		})
		return err
	})
}

// section returns a part of content, each read of which counts as progress.
func (w *watchdog) section(content io.ReaderAt, offset, length int64) io.ReadSeeker {
	return io.NewSectionReader(watchedContent{content, w}, offset, length)
}

type watchedContent struct {
	io.ReaderAt
	watchdog *watchdog
}

func (c watchedContent) ReadAt(p []byte, offset int64) (int, error) {
	c.watchdog.progress()
	return c.ReaderAt.ReadAt(p, offset)
}

// An Upload is a multipart upload that has not been completed. Its parts take space, but no listing of objects shows them.
type Upload struct{ Key, id string }

// Uploads lists the uploads under the client's prefix.
func (c *Client) Uploads(ctx context.Context) (uploads []Upload, _ error) {
	pages := s3.NewListMultipartUploadsPaginator(c.api, &s3.ListMultipartUploadsInput{Bucket: &c.Bucket, Prefix: &c.Prefix})
	for pages.HasMorePages() {
		page, err := request(ctx, c, readStall, func(w *watchdog) (*s3.ListMultipartUploadsOutput, error) { return pages.NextPage(w.ctx) })
		if err != nil {
			return nil, err
		}
		for _, upload := range page.Uploads {
			if key, isOurs := strings.CutPrefix(aws.ToString(upload.Key), c.Prefix); isOurs {
				uploads = append(uploads, Upload{key, aws.ToString(upload.UploadId)})
			}
		}
	}
	return uploads, nil
}

// Abort frees the parts of an upload, which need not exist any more.
func (c *Client) Abort(ctx context.Context, upload Upload) error {
	_, err := request(ctx, c, writeStall, func(w *watchdog) (*s3.AbortMultipartUploadOutput, error) {
		return c.api.AbortMultipartUpload(w.ctx, &s3.AbortMultipartUploadInput{Bucket: &c.Bucket, Key: c.key(upload.Key), UploadId: &upload.id})
	})
	return ignoreAbsent(err)
}
