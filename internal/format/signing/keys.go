package signing

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"unicode"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/textfile"
)

// No error in this file repeats what the user gave, since that may be a private key in the wrong place.

const (
	keyPrefix    = "ed25519:"
	checksumSize = 4
	pemType      = "PRIVATE KEY"
	maxTrusted   = 64
)

// FormatKey gives the text of a public key. It ends with a checksum, so that a mistyped key is an
// error, and so is a placeholder such as zeros, for which anyone could sign.
func FormatKey(key ed25519.PublicKey) string {
	sum := artifact.Sum(key)
	return keyPrefix + hex.EncodeToString(key) + hex.EncodeToString(sum[:checksumSize])
}

func parsePublicKey(text string) (ed25519.PublicKey, error) {
	digits, hasPrefix := strings.CutPrefix(text, keyPrefix)
	raw, err := hex.DecodeString(digits)
	if !hasPrefix || err != nil || len(raw) != ed25519.PublicKeySize+checksumSize {
		return nil, fmt.Errorf("is not %s and 72 hexadecimal digits, as artifactctl key create prints", keyPrefix)
	}
	key := ed25519.PublicKey(raw[:ed25519.PublicKeySize])
	if FormatKey(key) != text {
		return nil, errors.New("fails its checksum; copy it again")
	}
	return key, nil
}

// ParseTrustedKeys reads one or more public keys, separated by commas or white space.
func ParseTrustedKeys(list string) (keys []ed25519.PublicKey, err error) {
	texts := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '\ufeff' || unicode.IsSpace(r) })
	if len(texts) == 0 || len(texts) > maxTrusted {
		return nil, fmt.Errorf("the list needs 1 to %d keys, and has %d", maxTrusted, len(texts))
	}
	for i, text := range texts {
		key, err := parsePublicKey(text)
		if err != nil {
			return nil, fmt.Errorf("key %d of the list %w", i+1, err)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// ReadKeyFile reads a private key in PKCS #8 and PEM.
func ReadKeyFile(path string) (ed25519.PrivateKey, error) {
	text, err := textfile.ReadFile(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot read the key's file: %w", failure.Err)
	} else if err != nil {
		return nil, err
	}
	if block, _ := pem.Decode(text); block != nil && block.Type == pemType {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, fmt.Errorf("%s holds no Ed25519 private key, as artifactctl key create writes", path)
}

// CreateKeyFile writes a new private key to a new file, which only its owner can read.
func CreateKeyFile(path string) (ed25519.PrivateKey, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%s already exists, and a key is never overwritten", path)
	} else if err != nil {
		return nil, err
	}
	if err := errors.Join(pem.Encode(f, &pem.Block{Type: pemType, Bytes: der}), f.Sync(), f.Close()); err != nil {
		os.Remove(path)
		return nil, err
	}
	return key, nil
}

// ReadKeys reads the values of --sign-key and --trusted-keys. Either may be "".
func ReadKeys(signKeyFile, trustedKeys string) (k Keys, err error) {
	if signKeyFile != "" {
		if k.Private, err = ReadKeyFile(signKeyFile); err != nil {
			return Keys{}, fmt.Errorf("the sign key: %w", err)
		}
	}
	if trustedKeys != "" {
		if k.Trusted, err = ParseTrustedKeys(trustedKeys); err != nil {
			return Keys{}, fmt.Errorf("the trusted keys: %w", err)
		}
	}
	return k, nil
}
