package main

import (
	"time"

	"github.com/urfave/cli/v2"

	"github.com/artifactd/artifactd/internal/cluster/bucket"
	"github.com/artifactd/artifactd/internal/daemon/node"
)

const minSaveInterval = 100 * time.Millisecond

func tierFlags() []cli.Flag {
	return []cli.Flag{
		text("s3", "", "keep large blobs and a copy of the index under `s3://BUCKET[/PREFIX]`"),
		text("s3-endpoint", "", "the `URL` of the S3-compatible server (default: Amazon's, or AWS_ENDPOINT_URL)"),
		text("s3-max-size", "", "with --s3, evict the least recently used objects and jit entries above `SIZE`"),
		&cli.DurationFlag{Name: "s3-save-interval", Value: time.Minute, EnvVars: variable("s3-save-interval"), Usage: "save the index in the bucket every `DURATION`, if it has changed"},
		text("s3-take-over", "", "rebuild from the prefix of the lost cluster `ID`, although this one's nodes have other IDs"),
	}
}

// configureTier reads the flags of the S3 tier. With one, --max-size bounds the node's disk instead of the store.
func configureTier(c *cli.Context, config *node.Config) (err error) {
	if c.String("s3") == "" {
		for _, name := range []string{"s3-endpoint", "s3-max-size", "s3-take-over"} {
			if c.String(name) != "" {
				return usage("--%s needs --s3", name)
			}
		}
		return nil
	}
	tier := &config.Tier
	tier.Endpoint, tier.SaveInterval, tier.TakeOver = c.String("s3-endpoint"), c.Duration("s3-save-interval"), c.String("s3-take-over")
	tier.Location, err = bucket.ParseLocation(c.String("s3"))
	if err != nil {
		return usage("--s3 %v", err)
	}
	if err := bucket.CheckEndpoint(tier.Endpoint); tier.Endpoint != "" && err != nil {
		return usage("--s3-endpoint %v", err)
	}
	if tier.SaveInterval < minSaveInterval {
		return usage("--s3-save-interval must be at least %v", minSaveInterval)
	}
	config.Cache, config.MaxDisk = true, config.Eviction.MaxSize
	config.Eviction.MaxDatabase = config.MaxDisk / 2
	config.Eviction.MaxSize, err = sizeFlag(c, "s3-max-size")
	return err
}
