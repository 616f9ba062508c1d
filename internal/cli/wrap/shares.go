package wrap

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/artifactd/artifactd/artifact"
	"github.com/artifactd/artifactd/internal/format/wire"
	"github.com/artifactd/artifactd/internal/worker/folders"
)

// shares holds a job's shared folders: those of --share, and those of the tools that its processes import.
type shares struct {
	*folders.Sharer
	summary *summary

	mu     sync.Mutex // held until a folder is restored, so that every process that asks for it waits
	shared []folders.Folder
}

// A toolFolder is what a Python process asks to share.
type toolFolder struct {
	folders.Folder
	Python string // the path of its interpreter
}

func (s *shares) addListed(ctx context.Context, listed []folders.Folder, command []string) {
	if len(listed) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	tools := folders.Tools(ctx, command)
	for _, folder := range listed {
		folder.Tools, folder.Expected = tools, true
		s.add(ctx, folder)
	}
}

func (s *shares) addForTool(ctx context.Context, request toolFolder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.ContainsFunc(s.shared, func(other folders.Folder) bool { return strings.HasPrefix(request.Dir+"/", other.Dir+"/") }) {
		return
	}
	ctx = context.WithoutCancel(ctx) // other processes need the folder even if this one dies; Close ends the wait
	folder := folders.Folder{Name: request.Name, Dir: request.Dir, Expected: request.Expected, Tools: folders.Tools(ctx, []string{request.Python})}
	maps.Copy(folder.Tools, request.Tools)
	// A script may move a tool's folder after the import.
	for n := 2; slices.ContainsFunc(s.shared, func(other folders.Folder) bool { return other.Name == folder.Name }); n++ {
		folder.Name = fmt.Sprintf("%s-%d", request.Name, n)
	}
	s.add(ctx, folder)
}

func (s *shares) separates(r *http.Request) (struct{}, error) {
	asked, err := wire.Decode[struct{ Path string }](r)
	if err == nil && !s.Separates(asked.Path) {
		err = artifact.Refuse(artifact.NotFound, "it is in no shared folder")
	}
	return struct{}{}, err
}

func (s *shares) add(ctx context.Context, folder folders.Folder) {
	s.shared = append(s.shared, folder)
	if err := s.Share(ctx, folder); err != nil && ctx.Err() == nil {
		s.summary.warn(folderTopic, fmt.Sprintf("%s is not shared: %v", folder.Dir, err))
	}
}
