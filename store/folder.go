package store

import "github.com/artifactd/artifactd/internal/system/disk"

// makeFolders creates the folders for blobs, at first and whenever someone has deleted them.
func (u *staging) makeFolders() error {
	if !disk.Exists(u.path(blobsDir)) {
		u.emptied.Store(true)
		if err := disk.MakeDir(u.path(blobsDir)); err != nil {
			return err
		}
	}
	return disk.MakeDir(u.path(uploadsDir))
}

func (s *replica) RewriteDeleted() (rewritten bool, err error) {
	if err := s.makeFolders(); err != nil {
		return false, err
	}
	emptied := s.emptied.Swap(false)
	if emptied {
		s.surveyAgain()
	}
	rewritten, err = s.db.RewriteDeleted()
	return rewritten || emptied, s.check(err)
}

// surveyAgain makes [replica.Lacking] look for every record's file once more.
func (s *replica) surveyAgain() {
	s.files.surveying.Lock()
	defer s.files.surveying.Unlock()
	s.files.surveyed = 0
	s.files.lacked.wake()
}
