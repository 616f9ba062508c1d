package store_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/artifactd/artifactd/store"
)

func ExampleCheckBackup() {
	dir, _ := os.MkdirTemp("", "store")
	defer os.RemoveAll(dir)
	s, err := store.Open(dir, store.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer s.Close()
	var backup bytes.Buffer
	if err := s.Backup(context.Background(), &backup, nil); err != nil {
		log.Panic(err)
	}

	about, err := store.CheckBackup(bytes.NewReader(backup.Bytes()))
	fmt.Println(about.Usage.Codes, "codes,", err)
	_, err = store.CheckBackup(bytes.NewReader(backup.Bytes()[:backup.Len()-1]))
	fmt.Println(err)
	// Output:
	// 0 codes, <nil>
	// the backup cannot be used: it is cut short
}
